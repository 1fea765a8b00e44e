# The system's libraries, as PkgConfig::HDF5, PkgConfig::JSONC and PkgConfig::DW, and how strictly to compile.
option(STEPTRACE_STATIC "Link HDF5 and json-c into the command, where the system has their archives" OFF)

# A compiler that is newer than ours finds new things to warn of, which must not stop a user's build.
if(STEPTRACE_TESTS OR STEPTRACE_MOCKS OR STEPTRACE_GPU_SUITE)
  set(STEPTRACE_STRICT ON)
  add_compile_options(-Werror)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig)
set(missing)
if(NOT PKG_CONFIG_FOUND)
  list(APPEND missing "pkg-config")
else()
  pkg_search_module(HDF5 IMPORTED_TARGET hdf5>=1.10.7 hdf5-serial>=1.10.7)
  pkg_check_modules(JSONC IMPORTED_TARGET json-c>=0.14)
  pkg_check_modules(DW IMPORTED_TARGET libdw>=0.176)
endif()
find_path(XXHASH_FOUND xxhash.h)
find_path(UTHASH_FOUND uthash.h)
# libbacktrace comes with GCC, in a folder that other tools do not search.
execute_process(COMMAND gcc -print-file-name= OUTPUT_VARIABLE gcc_files OUTPUT_STRIP_TRAILING_WHITESPACE)
find_library(BACKTRACE_FOUND backtrace HINTS ${gcc_files})

macro(steptrace_need found what)
  if(NOT ${found})
    list(APPEND missing ${what})
  endif()
endmacro()
steptrace_need(HDF5_FOUND "HDF5 1.10.7 or later (libhdf5-dev)")
steptrace_need(JSONC_FOUND "json-c 0.14 or later (libjson-c-dev)")
steptrace_need(DW_FOUND "libdw 0.176 or later, of elfutils (libdw-dev)")
steptrace_need(XXHASH_FOUND "xxHash (libxxhash-dev)")
steptrace_need(UTHASH_FOUND "uthash (uthash-dev)")
steptrace_need(BACKTRACE_FOUND "libbacktrace (gcc)")
if(missing)
  list(JOIN missing "\n  " missing)
  message(FATAL_ERROR "Building steptrace needs these, named in brackets as on Debian and Ubuntu:\n  ${missing}\n"
                      "Next: install them, or install steptrace from a wheel, which needs none")
endif()

if(NOT STEPTRACE_STATIC)
  return()
endif()

# libdw stays a shared library: its licence, the LGPL, asks that users can replace it.
find_library(JSONC_ARCHIVE libjson-c.a HINTS ${JSONC_LIBRARY_DIRS})
find_library(HDF5_ARCHIVE libhdf5.a HINTS ${HDF5_LIBRARY_DIRS})
find_file(HDF5_SETTINGS libhdf5.settings HINTS ${HDF5_LIBRARY_DIRS} ${HDF5_LIBDIR})
if(JSONC_ARCHIVE)
  set_target_properties(PkgConfig::JSONC PROPERTIES INTERFACE_LINK_LIBRARIES ${JSONC_ARCHIVE})
endif()
if(HDF5_ARCHIVE AND HDF5_SETTINGS)
  # Only this file says what the archive needs. Much of that, such as curl, serves parts that are not linked.
  file(STRINGS ${HDF5_SETTINGS} needs REGEX "Extra libraries:")
  string(REGEX MATCHALL "-l[^ ;]+" needs "${needs}")
  set_target_properties(PkgConfig::HDF5 PROPERTIES INTERFACE_LINK_LIBRARIES "${HDF5_ARCHIVE};${needs}"
                                                   INTERFACE_LINK_OPTIONS LINKER:--as-needed)
endif()
