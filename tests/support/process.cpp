#include "tests/support/process.hpp"

#include <sys/wait.h>

#include "core/shared_library.hpp"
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

std::string program(std::string_view name, const std::string& arguments,
                    const std::filesystem::path& cache, const std::string& environment) {
  return concat("env STRUCTJIT_TUNE=off HOME= XDG_CACHE_HOME= STRUCTJIT_CACHE_DIR='",
                cache.string(), "' ", environment, " timeout 300 '", (own_folder() / name).string(),
                "' ", arguments);
}

std::string actor(const std::string& scene, const std::filesystem::path& cache,
                  const std::string& environment) {
  return program("structjit_actor", scene, cache, environment);
}

std::string tool(const std::string& arguments, const std::filesystem::path& cache,
                 const std::string& environment) {
  return program("structjit", arguments, cache, environment);
}

std::string expect(const std::string& command, int status,
                   std::initializer_list<std::string_view> words) {
  const Finished finished = Process(command).wait();
  INFO(command, "\n", finished.output);
  CHECK(finished.status == status);
  for (const std::string_view word : words) {
    CHECK_MESSAGE(finished.output.find(word) != std::string::npos, std::string(word));
  }
  return finished.output;
}

}  // namespace structjit::testing
