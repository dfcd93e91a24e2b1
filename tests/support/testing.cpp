#define DOCTEST_CONFIG_IMPLEMENT
#include "tests/support/testing.hpp"

#include <cstdlib>
#include <fstream>
#include <iostream>

#include "cache/files.hpp"
#include "core/environment.hpp"
#include "core/shared_library.hpp"
#include "runtime/engine/compilation.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/session.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit::testing {

namespace fs = std::filesystem;

void skip(std::string_view reason) {
  // CTest looks for this word, so a test that has already failed must not say it.
  if (doctest::detail::g_cs->numAssertsFailedCurrentTest_atomic > 0) return;
  std::cout << "SKIPPED: " << doctest::getContextOptions()->currentTest->m_name << ": " << reason
            << '\n';
}

std::optional<Stream> stream_or_skip(DeviceKind kind) {
  try {
    device_info({kind, 0});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unavailable) throw;
    skip(error.what());
    return {};
  }
  return Stream::create({kind, 0});
}

std::optional<fs::path> data_or_skip(const fs::path& relative) {
  const std::string named = environment_variable("STRUCTJIT_TEST_DATA");
  fs::path path =
      (named.empty() ? fs::path(STRUCTJIT_SOURCE_DIR "/../shared") : fs::path(named)) / relative;
  if (fs::exists(path)) return path;
  skip(concat(path.string(), " is missing; set STRUCTJIT_TEST_DATA"));
  return {};
}

bool compiler_or_skip(const Target& target) {
  try {
    compile(compile_job({"nothing", ""}, target), target, settings().nvrtc_library);
    return true;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unavailable) throw;
    skip(error.what());
    return false;
  }
}

void check_error(ErrorCode code, std::initializer_list<std::string_view> words,
                 const std::function<void()>& call) {
  try {
    call();
    FAIL_CHECK("no error, where one should say: ", join(words, " ... "));
  } catch (const Error& error) {
    const std::string message = error.what();
    INFO(message);
    CHECK(error.code() == code);
    for (const std::string_view word : words) {
      CHECK_MESSAGE(message.find(word) != std::string::npos, std::string(word));
    }
  }
}

void for_each_candidate(const Stream& stream, const std::function<void(const Stream&)>& call,
                        const std::function<void(const Stream&)>& body) {
  const std::vector<CallInfo> calls = prepare(stream, call);
  if (calls.empty() || StreamState::of(stream).session().forced() != Forced{}) {
    body(stream);
    return;
  }
  INFO(calls.front().problem);
  const Problem bucket = bucket_of(problem_from_json(calls.front().problem, operations()));
  for (const Config& config :
       bucket.operation->candidates(bucket, backend_of(stream.device()).target())) {
    INFO(to_string(config));
    body(with_config(stream, config));
  }
}

// A user's kernel has no Problem but with its definition, so it has tests of its own.
std::vector<const Operation*> built_in_operations() {
  std::vector<const Operation*> all;
  for (const Family* family : built_in_families()) all.insert(all.end(), family->operations);
  std::erase_if(all, [](const Operation* operation) { return operation->name() == "kernel"; });
  return all;
}

fs::path fixture(std::string_view name) {
  return fs::path(STRUCTJIT_SOURCE_DIR "/tests/fixtures") / name;
}

std::string contents_of(const fs::path& path) { return cache::read_file(path).value(); }

void write_file(const fs::path& path, std::string_view bytes) {
  REQUIRE((std::ofstream(path, std::ios::binary) << bytes).good());
}

std::map<std::string, std::string> files_under(const fs::path& folder) {
  std::map<std::string, std::string> files;
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(folder)) {
    if (file.is_regular_file()) files[file.path().lexically_relative(folder)] = contents_of(file);
  }
  return files;
}

TemporaryFolder::TemporaryFolder() {
  std::string name = fs::temp_directory_path() / "structjit-test-XXXXXX";
  REQUIRE(mkdtemp(name.data()) != nullptr);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

Settings TemporaryFolder::fresh_settings(TuneMode tune) const {
  static std::uint64_t made = 0;
  Settings result = settings();
  result.cache_dir = path_;
  result.cache_max_bytes += ++made;
  result.tune = tune;
  return result;
}

Warnings::Warnings() {
  set_log_callback([this](LogLevel level, std::string_view message) {
    if (level == LogLevel::warning) messages.emplace_back(message);
  });
}

Warnings::~Warnings() { set_log_callback(nullptr); }

}  // namespace structjit::testing

int main(int argc, char** argv) {
  // The tests keep out of the user's cache, and tune only where they say so.
  structjit::Settings settings = structjit::settings();
  settings.cache_dir = structjit::own_folder().parent_path() / "test-cache";
  settings.tune = structjit::TuneMode::off;
  structjit::set_settings(settings);
  return doctest::Context(argc, argv).run();
}
