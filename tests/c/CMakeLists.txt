pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

add_library(test_support STATIC support.c)
target_link_libraries(test_support PUBLIC base PkgConfig::CMOCKA)
add_custom_target(c_tests)

# The program test_NAME, from test_NAME.c and the given libraries.
function(steptrace_test name)
  add_executable(test_${name} test_${name}.c)
  target_link_libraries(test_${name} PRIVATE test_support ${ARGN})
  add_dependencies(c_tests test_${name})
  add_test(NAME ${name} COMMAND test_${name})
endfunction()

# The digest kernel's own source, compiled for the host.
set(kernel ${PROJECT_SOURCE_DIR}/device/digest_kernel.cu)
add_library(host_digest_kernel STATIC ${kernel} lanes.cpp)
target_compile_features(host_digest_kernel PRIVATE cxx_std_17)
set_source_files_properties(${kernel} PROPERTIES LANGUAGE CXX
  COMPILE_OPTIONS "-include;${CMAKE_CURRENT_SOURCE_DIR}/lanes.h;-Wno-unknown-pragmas;-fno-strict-aliasing")

steptrace_test(align bisect)
steptrace_test(alone replay)
steptrace_test(cadence)
target_sources(test_cadence PRIVATE ${PROJECT_SOURCE_DIR}/capture/library/cadence.c)
steptrace_test(digest Threads::Threads)
steptrace_test(digest_kernel host_digest_kernel)
steptrace_test(environment)
steptrace_test(frames)
steptrace_test(fuzz bisect)
steptrace_test(map)
steptrace_test(memory)
steptrace_test(pauses recorder)
steptrace_test(registers recorder)
steptrace_test(shelf recorder)
steptrace_test(statistics)
steptrace_test(steps)
steptrace_test(store store)
steptrace_test(text)
