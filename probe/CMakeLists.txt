# It is preloaded into the user's programs, so it exports its wrappers and nothing else.
file(GLOB probe_sources CONFIGURE_DEPENDS *.c)
add_library(steptrace_probe SHARED ${probe_sources})
set_target_properties(steptrace_probe PROPERTIES C_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN)
target_link_libraries(steptrace_probe PRIVATE library device cuda_headers)
target_link_options(steptrace_probe PRIVATE
  LINKER:--exclude-libs,ALL LINKER:-z,now LINKER:-z,defs LINKER:-Bsymbolic-functions)
install(TARGETS steptrace_probe DESTINATION lib/steptrace)
