#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

namespace structjit::cpu {

struct Unmap {
  std::size_t bytes;
  void operator()(std::byte* memory) const;
};

struct LoadedObject {
  std::unique_ptr<std::byte, Unmap> memory;
  void* entry;
};

/// Links one of our ELF object files into the process, and finds the function `entry` in it. Every
/// offset and index in the file is checked, and a fault is thrown as an Error. Whether the code is
/// intact is for the checksum of its cache entry to say.
LoadedObject load_object(std::string_view object, std::string_view entry);

}  // namespace structjit::cpu
