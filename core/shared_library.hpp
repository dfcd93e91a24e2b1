#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace structjit {

/// A library opened at run time. It is never closed: drivers and compilers do not survive that.
class SharedLibrary {
 public:
  /// On failure, `why_not` receives the loader's message.
  static std::optional<SharedLibrary> open(const std::string& name, std::string& why_not);
  static std::optional<SharedLibrary> if_already_loaded(const std::string& name);

  /// Throws an Error if the symbol is missing.
  template <class Pointer>
  void bind(Pointer& pointer, const char* symbol) const {
    pointer = reinterpret_cast<Pointer>(find(symbol));
  }

 private:
  SharedLibrary(void* handle, std::string name) : handle_(handle), name_(std::move(name)) {}
  [[nodiscard]] void* find(const char* symbol) const;

  void* handle_;
  std::string name_;
};

/// The folder that holds libstructjit, or the program that it was linked into.
std::filesystem::path own_folder();

}  // namespace structjit
