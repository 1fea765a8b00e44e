# The native half of scripts/gpu-suite. Nothing here is installed.
set(kernels ${CMAKE_CURRENT_SOURCE_DIR}/native/kernels.cu)
set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
steptrace_fatbin(${fatbin} ${kernels})

# The same kernels behind the static runtime, as a PyTorch extension would have them.
set(extension ${CMAKE_CURRENT_BINARY_DIR}/libsuite_extension.so)
set(launchers ${CMAKE_CURRENT_SOURCE_DIR}/native/extension.cu)
add_custom_command(OUTPUT ${extension} DEPENDS ${launchers} ${kernels} VERBATIM
  COMMAND ${STEPTRACE_NVCC} -shared -cudart static -std=c++17 -Werror all-warnings -Xcompiler -fPIC,-Wall,-Wextra,-Werror
          -gencode arch=compute_80,code=[sm_80,compute_80] -gencode arch=compute_90,code=sm_90
          -L${STEPTRACE_CUDA_ROOT}/lib -o ${extension} ${launchers})

find_path(SUITE_STUBS libcuda.so HINTS ${STEPTRACE_CUDA_ROOT} PATH_SUFFIXES lib64/stubs lib/stubs NO_DEFAULT_PATH REQUIRED)
set(cupti ${STEPTRACE_CUDA_ROOT} ${STEPTRACE_CUDA_ROOT}/extras/CUPTI)
find_path(SUITE_CUPTI_INCLUDE cupti.h HINTS ${cupti} PATH_SUFFIXES include REQUIRED)
find_library(SUITE_CUPTI NAMES cupti libcupti.so.13 HINTS ${cupti} PATH_SUFFIXES lib64 lib REQUIRED)

add_library(suite_common STATIC native/common.c ${fatbin})
set_source_files_properties(native/common.c PROPERTIES OBJECT_DEPENDS ${fatbin})
target_compile_definitions(suite_common PRIVATE SUITE_FATBIN="${fatbin}")
# Given as a flag, the stub's folder stays out of the run path, where it would hide the driver.
target_link_libraries(suite_common PUBLIC cuda_headers -L${SUITE_STUBS} cuda)

add_custom_target(gpu_suite ALL DEPENDS ${extension})
function(suite_program name)
  add_executable(suite_${name} native/${name}.c)
  target_link_libraries(suite_${name} PRIVATE suite_common ${ARGN})
  target_link_options(suite_${name} PRIVATE LINKER:--enable-new-dtags)
  add_dependencies(gpu_suite suite_${name})
endfunction()

add_library(suite_audit MODULE native/audit.c)
set_target_properties(suite_audit PROPERTIES PREFIX "")
target_include_directories(suite_audit SYSTEM PRIVATE ${SUITE_CUPTI_INCLUDE})
target_link_libraries(suite_audit PRIVATE cuda_headers ${SUITE_CUPTI})
add_dependencies(gpu_suite suite_audit)

suite_program(bandwidth device)
suite_program(callback ${SUITE_CUPTI})
target_include_directories(suite_callback SYSTEM PRIVATE ${SUITE_CUPTI_INCLUDE})
suite_program(digests device)
suite_program(graph device)
suite_program(handles)
suite_program(launches steptrace::steptrace)
suite_program(memfd device)
