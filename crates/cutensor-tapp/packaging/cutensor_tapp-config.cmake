# Defines the targets cutensor_tapp::shared and cutensor_tapp::static, and
# cutensor_tapp_FORTRAN_MODULE, a source file to add to a Fortran target.

get_filename_component(_cutensor_tapp_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(cutensor_tapp_FORTRAN_MODULE "${_cutensor_tapp_prefix}/include/tapp.f90")

if(NOT TARGET cutensor_tapp::shared)
  add_library(cutensor_tapp::shared SHARED IMPORTED)
  set_target_properties(cutensor_tapp::shared PROPERTIES
    IMPORTED_LOCATION "${_cutensor_tapp_prefix}/lib/libcutensor_tapp.so"
    IMPORTED_SONAME libcutensor_tapp.so
    INTERFACE_INCLUDE_DIRECTORIES "${_cutensor_tapp_prefix}/include")

  add_library(cutensor_tapp::static STATIC IMPORTED)
  set_target_properties(cutensor_tapp::static PROPERTIES
    IMPORTED_LOCATION "${_cutensor_tapp_prefix}/lib/libcutensor_tapp.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_cutensor_tapp_prefix}/include"
    INTERFACE_LINK_LIBRARIES "pthread;dl;m")
endif()

unset(_cutensor_tapp_prefix)
