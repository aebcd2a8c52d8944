cmake_minimum_required(VERSION 3.15)
project(tapp_examples LANGUAGES C Fortran)

find_package(cutensor_tapp 0.1 REQUIRED)

add_executable(product product.c)
target_link_libraries(product PRIVATE cutensor_tapp::static)

add_executable(ladder ladder.f90 "${cutensor_tapp_FORTRAN_MODULE}")
target_link_libraries(ladder PRIVATE cutensor_tapp::shared)
