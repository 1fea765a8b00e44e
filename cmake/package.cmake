# What a native trainer needs to find libsteptrace: a CMake package and a pkg-config file. Both can be moved.
include(CMakePackageConfigHelpers)
install(EXPORT steptrace NAMESPACE steptrace:: FILE steptraceConfig.cmake DESTINATION lib/cmake/steptrace)
write_basic_package_version_file(steptraceConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
configure_file(${CMAKE_CURRENT_LIST_DIR}/steptrace.pc.in steptrace.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/steptraceConfigVersion.cmake DESTINATION lib/cmake/steptrace)
install(FILES ${PROJECT_BINARY_DIR}/steptrace.pc DESTINATION lib/pkgconfig)
