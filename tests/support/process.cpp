#include "tests/support/process.hpp"

#include <sys/wait.h>

#include "runtime/core/shared_library.hpp"
#include "tests/support/testing.hpp"

namespace structjit::testing {

Process::Process(const std::string& command)
    // NOLINTNEXTLINE(cert-env33-c): the tests write the command.
    : pipe_(popen(concat("(", command, ") 2>&1").c_str(), "r"), pclose) {
  REQUIRE(pipe_ != nullptr);
}

Finished Process::wait() {
  std::string output;
  for (int letter = std::fgetc(pipe_.get()); letter != EOF; letter = std::fgetc(pipe_.get())) {
    output += static_cast<char>(letter);
  }
  const int status = pclose(pipe_.release());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, output};
}

std::string actor(const std::string& scene, const std::filesystem::path& cache,
                  const std::string& environment) {
  return concat("env STRUCTJIT_TUNE=off STRUCTJIT_CACHE_DIR='", cache.string(), "' ", environment,
                " timeout 100 '", (own_folder() / "structjit_actor").string(), "' ", scene);
}

}  // namespace structjit::testing
