add_library(steptrace_isolate SHARED
  change.c direct_calls.c landlock.c later.c listing.c moves.c path.c peers.c ports.c state.c tree.c
  view.c wrap_attributes.c wrap_directory.c wrap_exec.c wrap_lookup.c wrap_open.c wrap_query.c
  wrap_socket.c wrap_tree.c)
target_sources(replay PRIVATE ports.c)

set_target_properties(steptrace_isolate PROPERTIES
  C_VISIBILITY_PRESET hidden
  INTERPROCEDURAL_OPTIMIZATION OFF)

# These hold in every build type. Fortified and large-file headers rename the functions defined here,
# dlopen must end in a tail call, callers do pass null where libc's headers promise that they will not,
# and a sanitizer's runtime cannot be loaded into the user's programs.
target_compile_options(steptrace_isolate PRIVATE
  -U_FORTIFY_SOURCE -U_FILE_OFFSET_BITS -O2 -foptimize-sibling-calls -fno-delete-null-pointer-checks
  -fno-sanitize=all)
target_link_options(steptrace_isolate PRIVATE
  -fno-sanitize=all LINKER:-z,now LINKER:-z,defs LINKER:-Bsymbolic-functions)
