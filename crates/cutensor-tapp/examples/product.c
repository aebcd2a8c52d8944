/* y = 2 A x + y, for a row-major matrix and a vector that is stored backwards. It uses only TAPP's
 * own functions, and is both C and C++. */

#include <stdio.h>
#include <stdlib.h>

#include <tapp.h>

static void check(TAPP_error error) {
    if (!TAPP_check_success(error)) {
        char message[512];
        TAPP_explain_error(error, sizeof message, message);
        fprintf(stderr, "TAPP: %s\n", message);
        exit(EXIT_FAILURE);
    }
}

int main(void) {
    const double A[2][3] = {{1, 2, 3}, {4, 5, 6}}, x[3] = {100, 10, 1};
    double y[2] = {0.5, -0.5};

    const int64_t A_extents[] = {2, 3}, A_strides[] = {3, 1}, A_labels[] = {'i', 'j'};
    const int64_t x_extents[] = {3}, x_strides[] = {-1}, x_labels[] = {'j'};
    const int64_t y_extents[] = {2}, y_strides[] = {1}, y_labels[] = {'i'};
    TAPP_tensor_info A_info, x_info, y_info;
    check(TAPP_create_tensor_info(&A_info, TAPP_F64, 2, A_extents, A_strides));
    check(TAPP_create_tensor_info(&x_info, TAPP_F64, 1, x_extents, x_strides));
    check(TAPP_create_tensor_info(&y_info, TAPP_F64, 1, y_extents, y_strides));

    TAPP_handle handle;
    TAPP_executor executor;
    TAPP_tensor_product product;
    check(TAPP_create_handle(&handle));
    check(TAPP_create_executor(&executor));
    check(TAPP_create_tensor_product(&product, handle,
                                     TAPP_IDENTITY, A_info, A_labels,
                                     TAPP_IDENTITY, x_info, x_labels,
                                     TAPP_IDENTITY, y_info, y_labels,
                                     TAPP_IDENTITY, y_info, y_labels,
                                     TAPP_DEFAULT_PREC));

    /* Each pointer is to the element at index zero, which for x is the last in memory. */
    const double alpha = 2, beta = 1;
    check(TAPP_execute_product(product, executor, NULL, &alpha, A, &x[2], &beta, y, y));
    printf("y = [%g, %g]\n", y[0], y[1]);

    check(TAPP_destroy_tensor_product(product));
    check(TAPP_destroy_executor(executor));
    check(TAPP_destroy_handle(handle));
    check(TAPP_destroy_tensor_info(A_info));
    check(TAPP_destroy_tensor_info(x_info));
    check(TAPP_destroy_tensor_info(y_info));
    return y[0] == 642.5 && y[1] == 1307.5 ? EXIT_SUCCESS : EXIT_FAILURE;
}
