#pragma once

// The tool's commands. Each throws an Error for what stops it, and otherwise returns a status.
namespace structjit::cli {

/// What the process exits with.
enum class Status {
  success = 0,
  failure = 1,      ///< The command ran, and failed or found a fault.
  bad_input = 2,    ///< An argument or a file is wrong.
  unavailable = 3,  ///< A device or a compiler is missing.
};

Status info(bool json);

}  // namespace structjit::cli
