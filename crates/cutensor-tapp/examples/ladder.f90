! The ladder term of coupled cluster, R(a,b,i,j) += 1/2 V(a,b,c,d) T(c,d,i,j), on two threads.
! V is the virtual block of all the integrals, and is read where it lies.
program ladder
    use, intrinsic :: iso_c_binding
    use, intrinsic :: iso_fortran_env, only: error_unit
    use tapp
    implicit none

    integer(c_int64_t), parameter :: no = 4, nv = 12, n = no + nv
    integer(c_int64_t), parameter :: a = 1, b = 2, c = 3, d = 4, i = 5, j = 6
    real(c_double), target :: integrals(n, n, n, n), t(nv, nv, no, no), r(nv, nv, no, no)
    real(c_double), target :: alpha = 0.5_c_double, beta = 1
    real(c_double) :: expected(nv**2, no**2), error
    integer(c_intptr_t) :: handle, executor, v_info, t_info, term, status

    call random_number(integrals)
    call random_number(t)
    call random_number(r)
    expected = reshape(r, [nv**2, no**2]) + alpha * matmul( &
        reshape(integrals(no + 1:, no + 1:, no + 1:, no + 1:), [nv**2, nv**2]), reshape(t, [nv**2, no**2]))

    call check(TAPP_create_handle(handle))
    call check(cutensor_tapp_create_cpu_executor(executor, 2))
    call check(TAPP_create_tensor_info(v_info, TAPP_F64, 4, [nv, nv, nv, nv], [n**0, n, n**2, n**3]))
    call check(TAPP_create_tensor_info(t_info, TAPP_F64, 4, [nv, nv, no, no], [nv**0, nv, nv**2, nv**2 * no]))
    call check(TAPP_create_tensor_product(term, handle, &
        TAPP_IDENTITY, v_info, [a, b, c, d], TAPP_IDENTITY, t_info, [c, d, i, j], &
        TAPP_IDENTITY, t_info, [a, b, i, j], TAPP_IDENTITY, t_info, [a, b, i, j], TAPP_DEFAULT_PREC))

    call check(TAPP_execute_product(term, executor, status, c_loc(alpha), &
        c_loc(integrals(no + 1, no + 1, no + 1, no + 1)), c_loc(t), c_loc(beta), c_loc(r), c_loc(r)))

    call check(TAPP_destroy_tensor_product(term))
    call check(TAPP_destroy_tensor_info(v_info))
    call check(TAPP_destroy_tensor_info(t_info))
    call check(TAPP_destroy_executor(executor))
    call check(TAPP_destroy_handle(handle))

    error = sum(abs(reshape(r, [nv**2, no**2]) - expected)) / sum(expected)
    print '(a, es8.1)', 'relative difference from matmul:', error
    if (.not. error < 1e-13_c_double) error stop 'the results differ'

contains

    subroutine check(code)
        integer(c_int), intent(in) :: code
        character(len=512, kind=c_char) :: message
        integer(c_size_t) :: length

        if (TAPP_check_success(code)) return
        length = TAPP_explain_error(code, len(message, c_size_t), message)
        write (error_unit, '(2a)') 'TAPP: ', message(:length)
        error stop
    end subroutine

end program
