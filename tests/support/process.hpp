#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>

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

/// The command for one scene of tests/support/actor.cpp, with its own cache and no tuning.
/// `environment` is more NAME=VALUE words.
std::string actor(const std::string& scene, const std::filesystem::path& cache,
                  const std::string& environment = "");

}  // namespace structjit::testing
