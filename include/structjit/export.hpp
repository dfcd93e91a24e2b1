#pragma once

// Every header includes this one. A missing file stops a compiler at its first error, as #error
// does not.
#if __cplusplus < 202002L
#include "structjit needs C++20: compile with -std=c++20"
#endif

#include <version>

// Strings and containers cross the library's boundary, so both sides must lay them out alike. For a
// library that is built in another way, its CMake target defines STRUCTJIT_LIBRARY_ABI.
#ifdef _LIBCPP_VERSION
#define STRUCTJIT_ABI 4
#elif defined(_GLIBCXX_DEBUG)
#define STRUCTJIT_ABI (2 + _GLIBCXX_USE_CXX11_ABI)
#else
#define STRUCTJIT_ABI _GLIBCXX_USE_CXX11_ABI
#endif
#ifndef STRUCTJIT_LIBRARY_ABI
#define STRUCTJIT_LIBRARY_ABI 1
#endif
#if STRUCTJIT_ABI != STRUCTJIT_LIBRARY_ABI
#error \
    "structjit was built with other settings of _GLIBCXX_USE_CXX11_ABI, _GLIBCXX_DEBUG or -stdlib"
#endif

/// Marks what libstructjit exports. Everything else in the library is hidden.
#define STRUCTJIT_API __attribute__((visibility("default")))
