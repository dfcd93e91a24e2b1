#include "runtime/core/host_limits.hpp"

#include <fstream>

#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

TEST_CASE("host limits: the tightest quota of a cgroup and its parents counts") {
  const TemporaryFolder root;
  std::filesystem::create_directories(root.path() / "pod/container");
  CHECK_FALSE(cgroup_core_limit(root.path(), "pod/container").has_value());

  std::ofstream(root.path() / "pod/container/cpu.max") << "max 100000\n";
  std::ofstream(root.path() / "pod/cpu.max") << "250000 100000\n";
  std::ofstream(root.path() / "cpu.max") << "800000 100000\n";
  CHECK(cgroup_core_limit(root.path(), "pod/container") == 3);
}
