cmake_minimum_required(VERSION 3.18...4.0)
project(fastrec LANGUAGES CXX)

option(FASTREC_WERROR "Treat warnings as errors" OFF)
option(FASTREC_NATIVE_TESTS "Build the C++ tests and fuzzers instead of the Python module" OFF)
set(FASTREC_IMAGES AUTO CACHE STRING "Decode JPEG and PNG: ON, OFF, or AUTO if the libraries are found")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_compile_options(-Wall -Wextra -Wconversion -Wshadow $<$<BOOL:${FASTREC_WERROR}>:-Werror>)

find_package(Threads REQUIRED)

file(GLOB core_sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS cpp/*/*.cc)
list(FILTER core_sources EXCLUDE REGEX "^cpp/bindings/")
add_library(fastrec_core STATIC ${core_sources})
target_include_directories(fastrec_core PUBLIC cpp)
target_link_libraries(fastrec_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# Compiling several files as one parses their headers once. Kernels and codecs reuse local names.
set_target_properties(fastrec_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
set(separate_sources ${core_sources})
list(FILTER separate_sources INCLUDE REGEX "^cpp/(simd/|image/(jpeg|png))")
set_source_files_properties(${separate_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Windows and weights are worked out in doubles, which must round alike on every CPU.
target_compile_options(fastrec_core PRIVATE -ffp-contract=off)

# For Raw(compression="zlib"). Compressed files are inflated in Python, and do not need it.
find_package(ZLIB QUIET)
if(ZLIB_FOUND)
  target_compile_definitions(fastrec_core PUBLIC FASTREC_ZLIB)
  target_link_libraries(fastrec_core PUBLIC ZLIB::ZLIB)
endif()

if(FASTREC_IMAGES)
  find_package(JPEG QUIET)
  find_package(PNG 1.6 QUIET)
  if(JPEG_FOUND AND PNG_FOUND)
    include(CheckCXXSymbolExists)
    set(CMAKE_REQUIRED_LIBRARIES JPEG::JPEG)
    check_cxx_symbol_exists(jpeg_crop_scanline "stdio.h;jpeglib.h" JPEG_IS_TURBO)
  endif()
  if(JPEG_IS_TURBO)
    # Older ones crop and upsample some files wrongly.
    include(CheckCXXSourceCompiles)
    unset(JPEG_IS_RECENT CACHE)
    check_cxx_source_compiles("#include <stdio.h>
      #include <jpeglib.h>
      int main() { static_assert(LIBJPEG_TURBO_VERSION_NUMBER >= 2001000); }" JPEG_IS_RECENT)
    if(NOT JPEG_IS_RECENT)
      message(FATAL_ERROR "fastrec needs libjpeg-turbo 2.1 or later, and ${JPEG_LIBRARIES} is older. "
        "Install a newer one, as with `conda install -c conda-forge libjpeg-turbo`, or build without "
        "images: pip install . -C cmake.define.FASTREC_IMAGES=OFF")
    endif()
    target_compile_definitions(fastrec_core PUBLIC FASTREC_IMAGES)
    target_link_libraries(fastrec_core PUBLIC JPEG::JPEG PNG::PNG)
  elseif(FASTREC_IMAGES STREQUAL "AUTO")
    message(WARNING "Building without fastrec.Image, which needs libjpeg-turbo and libpng")
  else()
    message(FATAL_ERROR "Images need libjpeg-turbo and libpng: apt-get install libjpeg-dev libpng-dev")
  endif()
endif()

# The x86 kernels enable their instructions function by function. Arm's headers need a flag.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64" AND NOT APPLE)
  set_source_files_properties(cpp/simd/neon.cc PROPERTIES COMPILE_OPTIONS -march=armv8-a+crc)
endif()

if(FASTREC_NATIVE_TESTS)
  add_subdirectory(tests/native)
else()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cc)
  pybind11_add_module(_core NO_EXTRAS ${binding_sources})
  set_target_properties(_core PROPERTIES UNITY_BUILD ON)  # Parses pybind11 once.
  target_link_libraries(_core PRIVATE fastrec_core)
  install(TARGETS _core LIBRARY DESTINATION fastrec)
endif()
