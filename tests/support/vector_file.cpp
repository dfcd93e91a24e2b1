#include "tests/support/vector_file.hpp"

#include <cstring>
#include <nlohmann/json.hpp>

#include "cache/files.hpp"
#include "core/tensor_checks.hpp"
#include "tests/support/testing.hpp"

namespace structjit::testing {

std::optional<VectorFile> VectorFile::open_or_skip(const Stream& stream, const std::string& name) {
  const auto path = data_or_skip(concat("vectors/structured/", name, ".safetensors"));
  if (!path) return {};
  const std::string bytes = cache::read_file(*path).value();
  std::uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, bytes.data(), sizeof header_bytes);
  const auto header = nlohmann::json::parse(bytes.substr(sizeof header_bytes, header_bytes));

  VectorFile file(stream);
  file.arguments_ = header.at("__metadata__");
  const std::string complex_names = concat(",", file.argument("complex_tensors"), ",");
  for (const auto& [key, entry] : header.items()) {
    if (key == "__metadata__") continue;
    const bool complex = complex_names.find(concat(",", key, ",")) != std::string::npos;
    const std::vector<std::int64_t> extents = entry.at("shape");
    Stored stored{complex ? DType::c64 : DType::f32,
                  Dims(std::span(extents).first(extents.size() - complex)),
                  {}};
    const std::size_t begin = entry.at("data_offsets").at(0);
    const std::int64_t count = element_count(stored.shape);
    const std::string data =
        bytes.substr(sizeof header_bytes + header_bytes + begin, count * size_of(stored.dtype));
    for (std::int64_t i = 0; i < count; ++i)
      stored.values.push_back(read_element(stored.dtype, data.data(), i));
    file.stored_.emplace(key, std::move(stored));
  }
  return file;
}

const TensorView<const void>& VectorFile::input(const std::string& name) {
  const Stored& stored = stored_.at(name);
  inputs_.emplace_back(stream_, stored.dtype, stored.shape).write(stored.values);
  return inputs_.back().input();
}

const TensorView<void>& VectorFile::output(const std::string& name) {
  const Stored& stored = stored_.at(name);
  return outputs_.try_emplace(name, stream_, stored.dtype, stored.shape).first->second.view();
}

void VectorFile::check_outputs() const {
  for (const auto& output : outputs_) {
    INFO(output.first);
    // Which allows an element 2e-5 of the largest.
    CHECK(error_of(output.second.read(), stored_.at(output.first).values) <= 5e-6);
  }
}

}  // namespace structjit::testing
