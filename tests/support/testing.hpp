#pragma once

#include <doctest/doctest.h>

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <structjit/structjit.hpp>

#include "core/text.hpp"
#include "runtime/engine/registry.hpp"
#include "runtime/kernel.hpp"

namespace structjit::testing {

/// Reports the running test as skipped. The caller then returns.
void skip(std::string_view reason);

/// Both skip the test, and return nothing, if what they need is missing.
std::optional<Stream> stream_or_skip(DeviceKind kind);
std::optional<std::filesystem::path> data_or_skip(const std::filesystem::path& relative);

/// Skips the test, and returns false, if nothing can be compiled for the target.
bool compiler_or_skip(const Target& target);

/// Checks that `call` throws an Error with this code, whose message has all of `words` in it.
void check_error(ErrorCode code, std::initializer_list<std::string_view> words,
                 const std::function<void()>& call);

/// Calls `body` once for each Config that the policy offers for `call`, with a stream that takes
/// it. A stream from with_config or with_fallback is passed on as it is.
void for_each_candidate(const Stream& stream, const std::function<void(const Stream&)>& call,
                        const std::function<void(const Stream&)>& body);

/// Those of the library's own families.
std::vector<const Operation*> built_in_operations();

/// A file or a folder in tests/fixtures.
std::filesystem::path fixture(std::string_view name);

std::string contents_of(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view bytes);
/// The contents of each file, by its path from `folder`.
std::map<std::string, std::string> files_under(const std::filesystem::path& folder);

class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// Settings that cache here. Each call's are new to the process, as if it had just started.
  [[nodiscard]] Settings fresh_settings(TuneMode tune = TuneMode::off) const;

 private:
  std::filesystem::path path_;
};

/// Collects the warnings that are logged while it lives.
class Warnings {
 public:
  Warnings();
  ~Warnings();
  Warnings(const Warnings&) = delete;
  Warnings& operator=(const Warnings&) = delete;

  std::vector<std::string> messages;
};

}  // namespace structjit::testing

#define STRUCTJIT_DEVICE_CASE(name, kind, body)                                              \
  TEST_CASE(name) {                                                                          \
    if (const auto stream = structjit::testing::stream_or_skip(structjit::DeviceKind::kind)) \
      body(*stream);                                                                         \
  }
#define STRUCTJIT_DEVICE_CASES(name, body)           \
  static void body(const structjit::Stream& stream); \
  STRUCTJIT_DEVICE_CASE(name " on cpu", cpu, body)   \
  STRUCTJIT_DEVICE_CASE(name " on gpu", cuda, body)  \
  static void body(const structjit::Stream& stream)

/// Two test cases with one body, which gets a `stream`.
#define DEVICE_TEST(name) STRUCTJIT_DEVICE_CASES(name, DOCTEST_ANONYMOUS(device_test_))
