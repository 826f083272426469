# Tests of the C++ core alone, for sanitizers and other CPUs. The Makefile has a target for each.
option(FASTREC_FUZZERS "Build the fuzzers, which need Clang" OFF)

set(tests kernels resize jpeg_kernels columnwise pipeline plans)
if(JPEG_IS_TURBO)
  list(APPEND tests jpeg)
endif()

foreach(test ${tests})
  add_executable(test_${test} test_${test}.cc)
  target_link_libraries(test_${test} PRIVATE fastrec_core)
endforeach()

if(FASTREC_FUZZERS)
  foreach(parser framing example columns tensor index values image jpeg)
    add_executable(fuzz_${parser} fuzz_${parser}.cc)
    target_link_libraries(fuzz_${parser} PRIVATE fastrec_core)
    target_link_options(fuzz_${parser} PRIVATE -fsanitize=fuzzer)
  endforeach()
endif()
