#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace structjit::testing {

struct Finished {
  int status;
  std::string output;  ///< Standard output and standard error.
};

/// A shell command, started at once.
class Process {
 public:
  explicit Process(const std::string& command);
  Finished wait();

 private:
  std::unique_ptr<FILE, int (*)(FILE*)> pipe_;
};

/// The command for one of the build's programs, with no tuning, and with its own cache, or none if
/// that is empty. `environment` is more NAME=VALUE words.
std::string program(std::string_view name, const std::string& arguments,
                    const std::filesystem::path& cache, const std::string& environment = "");

/// The same for one scene of tests/support/actor.cpp.
std::string actor(const std::string& scene, const std::filesystem::path& cache,
                  const std::string& environment = "");

/// The same for the structjit tool.
std::string tool(const std::string& arguments, const std::filesystem::path& cache,
                 const std::string& environment = "");

/// Runs a command, checks its status and that its output has each of `words`, and returns that.
std::string expect(const std::string& command, int status,
                   std::initializer_list<std::string_view> words = {});

}  // namespace structjit::testing
