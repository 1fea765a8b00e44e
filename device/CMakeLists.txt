if(NOT STEPTRACE_HAS_CUDA)
  add_library(device STATIC absent.c)
  target_link_libraries(device PUBLIC base)
  return()
endif()

set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/digest.fatbin)
steptrace_fatbin(${fatbin} ${CMAKE_CURRENT_SOURCE_DIR}/digest_kernel.cu)
set_source_files_properties(engine.c PROPERTIES
  OBJECT_DEPENDS ${fatbin} COMPILE_DEFINITIONS ST_DIGEST_FATBIN="${fatbin}")
add_library(device STATIC batch.c checkup.c driver.c engine.c)
target_link_libraries(device PUBLIC base PRIVATE cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
