# Finds the CUDA toolkit. Only its compiler and headers are used: the driver is loaded at run time.
option(STEPTRACE_CUDA "Build the CUDA path where nvcc is found" ON)
find_program(STEPTRACE_NVCC nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
set(STEPTRACE_HAS_CUDA OFF)
if(STEPTRACE_CUDA AND STEPTRACE_NVCC)
  file(REAL_PATH ${STEPTRACE_NVCC} nvcc)
  cmake_path(GET nvcc PARENT_PATH STEPTRACE_CUDA_ROOT)
  cmake_path(GET STEPTRACE_CUDA_ROOT PARENT_PATH STEPTRACE_CUDA_ROOT)
  execute_process(COMMAND ${STEPTRACE_NVCC} --version OUTPUT_VARIABLE banner)
  find_path(STEPTRACE_CUDA_INCLUDE cublasLt.h HINTS ${STEPTRACE_CUDA_ROOT}/include)
  find_path(STEPTRACE_NCCL_INCLUDE nccl.h HINTS ${STEPTRACE_CUDA_ROOT}/include ${STEPTRACE_CUDA_ROOT}/../nccl/include)
  if(banner MATCHES "release (1[3-9])" AND STEPTRACE_CUDA_INCLUDE AND STEPTRACE_NCCL_INCLUDE)
    set(STEPTRACE_HAS_CUDA ON)
  endif()
endif()
if(NOT STEPTRACE_HAS_CUDA)
  message(NOTICE "Building without the CUDA path, which needs nvcc 13 with cublasLt.h and nccl.h.")
  return()
endif()

add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${STEPTRACE_CUDA_INCLUDE} ${STEPTRACE_NCCL_INCLUDE})

# Compiles kernels for sm_80, sm_90 and PTX. A register spill is an error. Further arguments go to nvcc.
function(steptrace_fatbin output source)
  add_custom_command(OUTPUT ${output} DEPENDS ${source} DEPFILE ${output}.d VERBATIM
    COMMAND ${STEPTRACE_NVCC} -fatbin -O3 -std=c++17 -lineinfo -Werror all-warnings -Xptxas -warn-spills,-Werror
            -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90
            -gencode arch=compute_80,code=compute_80 -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/include
            -MD -MF ${output}.d ${ARGN} -o ${output} ${source})
endfunction()
