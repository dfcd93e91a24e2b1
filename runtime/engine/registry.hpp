#pragma once

#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

namespace structjit {

class Call;
struct Function;
class Operation;
struct Schema;

/// What a folder of runtime/ops offers. None of it may ever be destroyed.
struct Family {
  std::initializer_list<const Operation*> operations;
  std::initializer_list<const Schema*> schemas;
};

/// runtime/ops/families.cpp lists them.
std::span<const Family* const> built_in_families();

/// Lets workloads, records and bundles name the operations, and sj_call the schemas. Throws an
/// Error, and adds nothing, if something else has one of the names.
void register_family(const Family& family);

/// The library's own, and then those that were registered.
std::vector<const Operation*> operations();

/// Both passes of every Schema. It takes no lock.
std::span<const Function* const> functions();

/// Throws an Error that lists them all if there is none.
const Function& function_named(std::string_view name);

}  // namespace structjit
