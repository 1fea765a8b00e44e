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

# It is preloaded into the user's programs, so it exports its wrappers and nothing else.
file(GLOB probe_sources CONFIGURE_DEPENDS probe/*.c)
add_library(steptrace_probe SHARED ${probe_sources})
set_target_properties(steptrace_probe PROPERTIES C_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN)
target_link_libraries(steptrace_probe PRIVATE library device cuda_headers)
target_link_options(steptrace_probe PRIVATE
  LINKER:--exclude-libs,ALL LINKER:-z,now LINKER:-z,defs LINKER:-Bsymbolic-functions)
install(TARGETS steptrace_probe DESTINATION lib/steptrace)
