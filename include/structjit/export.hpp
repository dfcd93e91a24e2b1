#pragma once

/// Marks what libstructjit exports. Everything else in the library is hidden.
#define STRUCTJIT_API __attribute__((visibility("default")))
