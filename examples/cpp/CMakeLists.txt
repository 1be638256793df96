# cmake -S examples/cpp -B build -DBUNDLE=out && cmake --build build
cmake_minimum_required(VERSION 3.13)
project(classify CXX)

set(BUNDLE "" CACHE PATH "A folder that `slicewright compile` wrote")
if(NOT EXISTS "${BUNDLE}/slicewright.h")
    message(FATAL_ERROR "Name a bundle with -DBUNDLE=FOLDER.")
endif()

add_library(slicewright SHARED IMPORTED)
set_target_properties(slicewright PROPERTIES
    IMPORTED_LOCATION "${BUNDLE}/libslicewright.so"
    INTERFACE_INCLUDE_DIRECTORIES "${BUNDLE}")

add_executable(classify classify.cpp)
target_compile_features(classify PRIVATE cxx_std_17)
target_link_libraries(classify PRIVATE slicewright)
