# Mocks of NVIDIA's libraries, which a test selects with LD_LIBRARY_PATH. driver.h describes the driver's.
if(NOT STEPTRACE_HAS_CUDA)
  return()
endif()

# `exports` is the version script. Like the real libraries, the mocks have no debug information: with it,
# their own lines would pass for the source of a launch.
function(steptrace_mock name soversion exports)
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${name}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "${exports}\n")
  add_library(mock_${name} SHARED ${ARGN})
  set_target_properties(mock_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${soversion} LINK_DEPENDS ${script}
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/mock)
  target_compile_options(mock_${name} PRIVATE -g0 -ffp-contract=off)
  target_link_libraries(mock_${name} PRIVATE cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
  target_link_options(mock_${name} PRIVATE LINKER:--version-script=${script})
endfunction()

steptrace_mock(cuda 1 "{ global: cu*; local: *; };"
  context.c copy.c entry_points.c guard.c kernels.c launch.c memory.c queue.c stream.c)
steptrace_mock(cublas 13 "libcublas.so.13 { global: cublas*; local: *; };" cublas.c client.c)
# Under another name, for a process in which PyTorch loads the real one.
steptrace_mock(blas_double 13 "libcublas.so.13 { global: cublas*; local: *; };" cublas.c client.c)
steptrace_mock(cublasLt 13 "libcublasLt.so.13 { global: cublasLt*; local: *; };" cublas_lt.c client.c)
steptrace_mock(nccl 2 "{ global: nccl*; local: *; };" nccl.c members.c exchange.c client.c)
target_link_libraries(mock_nccl PRIVATE m rt)
target_link_libraries(mock_cuda PRIVATE base)

# These never call or hand out a preloaded library's functions. NCCL does call them.
foreach(name cuda cublas blas_double cublasLt)
  target_link_options(mock_${name} PRIVATE LINKER:-Bsymbolic)
endforeach()

add_custom_target(mocks DEPENDS mock_cuda mock_cublas mock_blas_double mock_cublasLt mock_nccl)
