# Builds as part of steptrace, or alone against an installed one:
#   cmake -S examples/native -B build-example -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.20)
if(NOT TARGET steptrace::steptrace)
  project(native_trainer LANGUAGES C)
  find_package(steptrace REQUIRED)
endif()

# A finding's source line comes from the stack, so it needs debug information and every caller's frame.
# RUNPATH, unlike RPATH, yields to LD_LIBRARY_PATH.
function(add_trainer name backend)
  add_executable(${name} trainer.c ${backend})
  target_compile_features(${name} PRIVATE c_std_11)
  target_compile_options(${name} PRIVATE -g -fno-optimize-sibling-calls -ffp-contract=off)
  target_link_options(${name} PRIVATE LINKER:--enable-new-dtags)
  target_link_libraries(${name} PRIVATE steptrace::steptrace m)
endfunction()

add_trainer(trainer_cpu backend_cpu.c)

find_program(STEPTRACE_NVCC nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(NOT STEPTRACE_NVCC OR (DEFINED STEPTRACE_HAS_CUDA AND NOT STEPTRACE_HAS_CUDA))
  message(STATUS "Without CUDA, the example is built as trainer_cpu only.")
  return()
endif()
file(REAL_PATH ${STEPTRACE_NVCC} nvcc)
cmake_path(GET nvcc PARENT_PATH toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
find_path(TRAINER_INCLUDE cublasLt.h HINTS ${toolkit}/include)
find_path(TRAINER_STUBS libcuda.so HINTS ${toolkit}/lib64/stubs ${toolkit}/lib/stubs NO_DEFAULT_PATH)
find_library(TRAINER_CUBLAS NAMES cublas libcublas.so.13 HINTS ${toolkit}/lib64 ${toolkit}/lib)
find_library(TRAINER_CUBLAS_LT NAMES cublasLt libcublasLt.so.13 HINTS ${toolkit}/lib64 ${toolkit}/lib)
if(NOT (TRAINER_INCLUDE AND TRAINER_STUBS AND TRAINER_CUBLAS AND TRAINER_CUBLAS_LT))
  message(STATUS "Without cuBLAS and the driver's stub, the example is built as trainer_cpu only.")
  return()
endif()

set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
add_custom_command(OUTPUT ${fatbin} DEPENDS kernels.cu kernels.h VERBATIM
  COMMAND ${STEPTRACE_NVCC} -fatbin -lineinfo -Werror all-warnings -gencode arch=compute_80,code=[sm_80,compute_80]
          -gencode arch=compute_90,code=sm_90 -o ${fatbin} ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu)

add_trainer(trainer backend_cuda.c)
target_sources(trainer PRIVATE peers.c ${fatbin})
set_source_files_properties(backend_cuda.c PROPERTIES OBJECT_DEPENDS ${fatbin})
target_compile_definitions(trainer PRIVATE KERNELS_FATBIN="${fatbin}")
target_include_directories(trainer SYSTEM PRIVATE ${TRAINER_INCLUDE})
# Given as a flag, the stub's folder stays out of the run path, where it would hide the driver.
target_link_libraries(trainer PRIVATE ${TRAINER_CUBLAS} ${TRAINER_CUBLAS_LT} -L${TRAINER_STUBS} cuda ${CMAKE_DL_LIBS})
