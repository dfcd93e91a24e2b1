#include "core/host_limits.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

class FakeCgroups {
 public:
  explicit FakeCgroups(std::string_view membership) { write("membership", membership); }

  void write(const std::string& name, std::string_view text) const {
    std::filesystem::create_directories((folder_.path() / name).parent_path());
    write_file(folder_.path() / name, text);
  }
  [[nodiscard]] Cgroups read() const { return {folder_.path(), folder_.path() / "membership"}; }

 private:
  TemporaryFolder folder_;
};

}  // namespace

TEST_CASE("host limits: the tightest quota of a cgroup and its parents counts") {
  const FakeCgroups groups("0::/pod/container\n");
  CHECK_FALSE(groups.read().core_limit().has_value());
  groups.write("pod/container/cpu.max", "max 100000\n");
  groups.write("pod/cpu.max", "250000 100000\n");
  groups.write("cpu.max", "800000 100000\n");
  CHECK(groups.read().core_limit() == 3);
}

TEST_CASE("host limits: the page cache counts as free memory") {
  const FakeCgroups groups("0::/pod\n");
  groups.write("pod/memory.max", "max\n");
  groups.write("pod/memory.current", "990\n");
  CHECK_FALSE(groups.read().free_memory().has_value());
  groups.write("pod/memory.max", "1000\n");
  groups.write("pod/memory.stat", "anon 190\ninactive_file 500\nactive_file 300\n");
  CHECK(groups.read().free_memory() == 810);
}

TEST_CASE("host limits: version 1 is read below the root") {
  const FakeCgroups groups("5:cpuset:/other\n4:cpu,cpuacct:/slurm/job\n3:memory:/slurm/step\n");
  for (const char* group : {"cpu/", "cpu/slurm/job/", "cpu/other/"})
    groups.write(concat(group, "cpu.cfs_period_us"), "100000\n");
  groups.write("cpu/cpu.cfs_quota_us", "-1\n");
  groups.write("cpu/slurm/job/cpu.cfs_quota_us", "400000\n");
  groups.write("cpu/other/cpu.cfs_quota_us", "100000\n");
  CHECK(groups.read().core_limit() == 4);

  groups.write("memory/slurm/step/memory.limit_in_bytes", "1000\n");
  groups.write("memory/slurm/step/memory.usage_in_bytes", "900\n");
  groups.write("memory/slurm/step/memory.stat", "inactive_file 1\ntotal_inactive_file 600\n");
  CHECK(groups.read().free_memory() == 700);
}
