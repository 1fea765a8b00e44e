# The headers of any Python from 3.11 will do, since the module keeps to the stable ABI.
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND AND SKBUILD)
  message(FATAL_ERROR "Building steptrace needs Python's headers (python3-dev).\n"
                      "Next: install them, or install steptrace from a wheel, which needs none")
elseif(NOT Python_FOUND)
  message(WARNING "Without the headers of Python 3.11 or later (python3-dev), this build follows only native trainers")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(core MODULE ${sources} ${PROJECT_SOURCE_DIR}/base/array.c)
set_target_properties(core PROPERTIES PREFIX _ SUFFIX .abi3.so C_VISIBILITY_PRESET hidden)
target_include_directories(core SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
target_compile_options(core PRIVATE -fno-plt)
target_link_libraries(core PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS core DESTINATION lib/steptrace/python/steptrace)
