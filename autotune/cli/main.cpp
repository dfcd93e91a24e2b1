// The structjit tool's arguments. Only this file includes CLI11, which is slow to compile.

#include <CLI/CLI.hpp>

#include <structjit/diagnostics.hpp>

#include "autotune/cli/commands.hpp"
#include "autotune/cli/output.hpp"
#include "runtime/core/shared_library.hpp"
#include "runtime/cpu/open_module.hpp"

namespace structjit::cli {
namespace {

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", concat("structjit ", version()));
    app_.require_subcommand(1);
    app_.footer(
        "Exit status: 0 success; 1 a failure, or a fault was found; 2 a bad argument or file;\n"
        "3 a device or a compiler is missing.");
    add_info();
  }

  Status run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? Status::success : Status::bad_input;
    }
    return status_;
  }

 private:
  CLI::App& add_command(CLI::App& parent, const std::string& name, const std::string& summary,
                        std::string_view example, std::function<Status()> action) {
    return *parent.add_subcommand(name, summary)
                ->footer(concat("Example:\n  ", example))
                ->callback([this, action = std::move(action)] { status_ = action(); });
  }

  void add_json_flag(CLI::App& command) { command.add_flag("--json", json_, "Print JSON"); }

  void add_info() {
    add_json_flag(add_command(app_, "info", "Show the devices, the compilers and the cache",
                              "structjit info --json", [this] { return info(json_); }));
  }

  CLI::App app_{"Tunes, preseeds and looks after structjit's kernels", "structjit"};
  Status status_ = Status::success;
  bool json_ = false;
};

Status status_of(ErrorCode code) {
  if (code == ErrorCode::invalid_argument) return Status::bad_input;
  return code == ErrorCode::unavailable ? Status::unavailable : Status::failure;
}

Status run(int argc, char** argv) {
  try {
    // The tool holds the library's code, and CMake installs it away from the CPU module.
    cpu::add_module_folder(own_folder() / STRUCTJIT_BIN_TO_LIB);
    return CommandLine().run(argc, argv);
  } catch (const Error& error) {
    print_note(concat("structjit: ", error.what()));
    return status_of(error.code());
  } catch (const std::exception& error) {
    print_note(concat("structjit: ", error.what()));
    return Status::failure;
  }
}

}  // namespace
}  // namespace structjit::cli

int main(int argc, char** argv) { return static_cast<int>(structjit::cli::run(argc, argv)); }
