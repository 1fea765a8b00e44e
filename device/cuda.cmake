# Finds the CUDA toolkit. Only its compiler and headers are used: the driver is loaded at run time.
set(STEPTRACE_CUDA ON CACHE STRING "Build the CUDA path: ON where nvcc is found, OFF, or REQUIRED")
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
  set(needs "nvcc 13 with cublasLt.h and nccl.h")
  if(STEPTRACE_CUDA STREQUAL "REQUIRED")
    message(FATAL_ERROR "The CUDA path needs ${needs}. Next: put that nvcc on PATH, or set CUDA_HOME")
  endif()
  message(NOTICE "Building without the CUDA path, which needs ${needs}: kernels will not be observed, and "
                 "PyTorch's CUDA tensors will be copied to the host.")
  return()
endif()

add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${STEPTRACE_CUDA_INCLUDE} ${STEPTRACE_NCCL_INCLUDE})

if(STEPTRACE_STRICT)
  set(STEPTRACE_NVCC_CHECKS -Werror all-warnings -Xptxas -warn-spills,-Werror)
else()
  set(STEPTRACE_NVCC_CHECKS -allow-unsupported-compiler) # the host's compiler only preprocesses
endif()

# Compiles kernels for sm_80, sm_90 and PTX. Further arguments go to nvcc.
function(steptrace_fatbin output source)
  add_custom_command(OUTPUT ${output} DEPENDS ${source} DEPFILE ${output}.d VERBATIM
    COMMAND ${STEPTRACE_NVCC} -fatbin -O3 -std=c++17 -lineinfo ${STEPTRACE_NVCC_CHECKS}
            -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90
            -gencode arch=compute_80,code=compute_80 -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/include
            -MD -MF ${output}.d ${ARGN} -o ${output} ${source})
endfunction()
