# What a native trainer needs to find libsteptrace: a CMake package and a pkg-config file. Both can be moved.
include(CMakePackageConfigHelpers)
install(EXPORT steptrace NAMESPACE steptrace:: FILE steptraceConfig.cmake DESTINATION lib/cmake/steptrace)
write_basic_package_version_file(steptraceConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
configure_file(${CMAKE_CURRENT_LIST_DIR}/steptrace.pc.in steptrace.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/steptraceConfigVersion.cmake DESTINATION lib/cmake/steptrace)
install(FILES ${PROJECT_BINARY_DIR}/steptrace.pc DESTINATION lib/pkgconfig)

# In a wheel the prefix is the folder that `import steptrace` finds, so it leads on to the adapter.
if(SKBUILD)
  install(FILES ${CMAKE_CURRENT_LIST_DIR}/wheel_init.py DESTINATION . RENAME __init__.py)
  install(FILES python/steptrace/__init__.py DESTINATION . RENAME __init__.pyi)
  install(FILES python/steptrace/py.typed DESTINATION .)
endif()
