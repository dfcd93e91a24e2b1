#pragma once

#include <list>
#include <map>
#include <optional>
#include <string>

#include "tests/support/test_tensor.hpp"

namespace structjit::testing {

/// One reference case: a safetensors file of float32 tensors, with the call's arguments as
/// metadata.
class VectorFile {
 public:
  static std::optional<VectorFile> open_or_skip(const Stream& stream, const std::string& name);

  [[nodiscard]] const std::string& argument(const std::string& name) const {
    return arguments_.at(name);
  }

  const TensorView<const void>& input(const std::string& name);
  /// A poisoned tensor, which check_outputs compares with the file's.
  const TensorView<void>& output(const std::string& name);
  void check_outputs() const;

 private:
  struct Stored {
    DType dtype;
    Dims shape;
    Values values;
  };

  explicit VectorFile(const Stream& stream) : stream_(stream) {}

  Stream stream_;
  std::map<std::string, std::string> arguments_;
  std::map<std::string, Stored> stored_;
  std::list<TestTensor> inputs_;
  std::map<std::string, TestTensor> outputs_;
};

}  // namespace structjit::testing
