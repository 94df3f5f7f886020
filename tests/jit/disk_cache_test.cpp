#include "jit/disk_cache.hpp"

#include <sys/resource.h>
#include <sys/stat.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <set>
#include <vector>

#include "helpers.hpp"
#include "jit/cache_entry.hpp"
#include "jit/sha256.hpp"
#include "support/catch.hpp"
#include "support/environment.hpp"

namespace fusechain::jit {
namespace {

namespace fs = std::filesystem;
using test::start_child;
using test::succeeds;

constexpr std::uint64_t kRoomy = 1 << 20;

std::string key(int number) { return sha256(std::to_string(number)); }

CompiledKernel kernel(char filling = 'x') {
  return {"entry", "NVRTC 13.0", "source", "", "ptx\n", std::string("\0\n\377", 3) + std::string(200, filling)};
}

struct DiskFixture {
  DiskCache open(std::uint64_t limit = kRoomy) { return open_at(folder, limit); }
  DiskCache open_at(const fs::path& path, std::uint64_t limit = kRoomy) {
    return {path, limit, [this](std::string_view text) { warnings.emplace_back(text); }};
  }
  [[nodiscard]] fs::path file(int number) const { return folder / (key(number) + ".fusechain"); }
  [[nodiscard]] std::set<fs::path> files() const { return {fs::directory_iterator(folder), fs::directory_iterator()}; }

  test::TemporaryFolder root;
  fs::path folder = root.path() / "made" / "cache";
  std::vector<std::string> warnings;
};

/// Makes writes past the first bytes of any file fail, as on a full disk, or else kill the process.
void limit_file_size(bool fatal) {
  const rlimit no_core{0, 0};
  const rlimit size{100, 100};
  setrlimit(RLIMIT_CORE, &no_core);
  setrlimit(RLIMIT_FSIZE, &size);
  std::signal(SIGXFSZ, fatal ? SIG_DFL : SIG_IGN);
}

/// Permissions do not bind root.
bool become_ordinary_user() {
  constexpr uid_t kNobody = 65534;
  return geteuid() != 0 || seteuid(kNobody) == 0;
}

}  // namespace

TEST_CASE("an entry is refused after any truncation, extension or flipped bit, and under another key") {
  const std::string bytes = encode_entry(key(1), kernel());
  REQUIRE(decode_entry(key(1), bytes).value().cubin == kernel().cubin);
  CHECK_FALSE(decode_entry(key(2), bytes));
  CHECK_FALSE(decode_entry(key(1), bytes + '\n'));
  int accepted = 0;
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    accepted += decode_entry(key(1), bytes.substr(0, at)).has_value();
    for (int bit = 0; bit < 8; ++bit) {
      std::string flipped = bytes;
      flipped[at] = static_cast<char>(flipped[at] ^ 1 << bit);
      accepted += decode_entry(key(1), flipped).has_value();
    }
  }
  CHECK(accepted == 0);
}

TEST_CASE_METHOD(DiskFixture, "folders are made on the first write, for the user alone") {
  DiskCache cache = open();
  CHECK_FALSE(cache.find(key(1)));
  CHECK_FALSE(fs::exists(folder));
  cache.store(key(1), kernel());
  CHECK(fs::status(folder).permissions() == fs::perms::owner_all);
  CHECK(fs::status(folder.parent_path()).permissions() == fs::perms::owner_all);
  CHECK(files() == std::set{file(1)});
  CHECK(cache.usage().bytes == fs::file_size(file(1)));
}

TEST_CASE_METHOD(DiskFixture, "eviction takes the least recently used entries") {
  const std::uint64_t size = encode_entry(key(0), kernel()).size();
  DiskCache cache = open(size * 7 / 2);
  for (const int number : {1, 2, 3}) cache.store(key(number), kernel());
  REQUIRE(cache.find(key(1)));
  cache.store(key(4), kernel());
  CHECK(files() == std::set{file(1), file(3), file(4)});
}

TEST_CASE_METHOD(DiskFixture, "the folder never outgrows its limit") {
  const std::uint64_t limit = GENERATE(100U, 1000U, 20000U);
  DiskCache cache = open(limit);
  for (int number = 0; number < 120; ++number) {
    cache.store(key(number), kernel());
    REQUIRE(cache.usage().bytes <= limit);
  }
}

TEST_CASE_METHOD(DiskFixture, "eviction and clearing delete only fusechain's own files") {
  fs::create_directories(file(0));
  std::set<fs::path> foreign = {file(0)};
  for (const std::string& name : {std::string("README.md"), std::string("notes.fusechain"), key(1), key(1) + ".cubin",
                                  key(1) + ".fusechain.backup"}) {
    std::ofstream(*foreign.insert(folder / name).first) << std::string(5000, 'x');
  }
  DiskCache cache = open(1000);
  for (const int number : {1, 2, 3, 4}) cache.store(key(number), kernel());
  CHECK(cache.usage().entries == 2);
  cache.clear();
  CHECK(files() == foreign);
}

TEST_CASE_METHOD(DiskFixture, "readers see whole entries or none while other processes write, evict and clear") {
  std::vector<pid_t> children;
  for (int process = 0; process < 4; ++process) {
    children.push_back(start_child([&] {
      DiskCache cache = open(2000);
      for (int round = 0; round < 300; ++round) {
        const int number = round * (process + 1) % 9;
        const CompiledKernel expected = kernel(static_cast<char>('a' + number));
        if (cache.find(key(number)).value_or(expected).cubin != expected.cubin) return false;
        cache.store(key(number), expected);
        if (round % 50 == 0) cache.clear();
      }
      return warnings.empty();
    }));
  }
  for (const pid_t child : children) CHECK(succeeds(child));
}

TEST_CASE_METHOD(DiskFixture, "a folder deleted mid-run is made again") {
  DiskCache cache = open();
  cache.store(key(1), kernel());
  fs::remove_all(folder.parent_path());
  CHECK_FALSE(cache.find(key(1)));
  CHECK(cache.usage().entries == 0);
  cache.store(key(1), kernel());
  CHECK(cache.find(key(1)));
  CHECK(warnings.empty());
}

TEST_CASE_METHOD(DiskFixture, "a pipe in an entry's place is a miss, not a wait") {
  fs::create_directories(folder);
  REQUIRE(mkfifo(file(1).c_str(), S_IRWXU) == 0);
  DiskCache cache = open();
  CHECK_FALSE(cache.find(key(1)));
  cache.store(key(1), kernel());
  CHECK(cache.find(key(1)));
}

TEST_CASE_METHOD(DiskFixture, "a process killed mid-write blocks nobody, and its remains are swept up later") {
  CHECK_FALSE(succeeds(start_child([&] {
    limit_file_size(/*fatal=*/true);
    open().store(key(1), kernel());
    return true;
  })));
  REQUIRE(files().size() == 1);
  const fs::path remains = *files().begin();
  CHECK_FALSE(open().find(key(1)));
  open().store(key(1), kernel());
  CHECK(open().find(key(1)));
  CHECK(fs::exists(remains));  // for all anyone knows, it is still being written

  fs::last_write_time(remains, fs::file_time_type::clock::now() - std::chrono::hours(1));
  open().store(key(2), kernel());
  CHECK(files() == std::set{file(1), file(2)});
}

TEST_CASE_METHOD(DiskFixture, "a full disk is one warning and leaves nothing behind") {
  CHECK(succeeds(start_child([&] {
    limit_file_size(/*fatal=*/false);
    DiskCache cache = open();
    for (const int number : {1, 2}) cache.store(key(number), kernel());
    return warnings.size() == 1;
  })));
  CHECK(files().empty());
}

TEST_CASE_METHOD(DiskFixture, "a read-only folder still hits, and warns once when written to") {
  open().store(key(1), kernel());
  const fs::perms read_only =
      fs::perms::all & ~(fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write);
  const std::vector<fs::path> folders = {root.path(), folder.parent_path(), folder};
  for (const fs::path& path : folders) fs::permissions(path, read_only);
  CHECK(succeeds(start_child([&] {
    DiskCache cache = open();
    if (!become_ordinary_user() || !cache.find(key(1)) || !warnings.empty()) return false;
    for (const int number : {2, 3}) cache.store(key(number), kernel());
    return warnings.size() == 1;
  })));
  for (const fs::path& path : folders) fs::permissions(path, fs::perms::owner_all);
}

TEST_CASE_METHOD(DiskFixture, "a folder that cannot be read is one warning, and has a problem to report") {
  open().store(key(1), kernel());
  for (const fs::path& path : {root.path(), folder.parent_path(), folder}) chmod(path.c_str(), 0755);
  const fs::path closed = GENERATE(true, false) ? folder : folder.parent_path();
  chmod(closed.c_str(), GENERATE(0, 0444));
  CHECK(succeeds(start_child([&] {
    DiskCache cache = open();
    if (!become_ordinary_user() || cache.find(key(1)) || warnings.size() != 1) return false;
    cache.store(key(2), kernel());
    return warnings.size() == 1 && warnings[0].starts_with(cache.problem()) &&
           cache.problem().ends_with("cannot be read (Permission denied)");
  })));
  chmod(closed.c_str(), 0700);
}

TEST_CASE_METHOD(DiskFixture, "a folder that others could put code in is one warning, and still hits") {
  open().store(key(1), kernel());
  const auto check_warning = [&](const std::string& reason) {
    DiskCache cache = open();
    CHECK(cache.find(key(1)));
    cache.store(key(2), kernel());
    CHECK(cache.usage().entries == 2);
    REQUIRE(warnings.size() == 1);
    CHECK_THAT(warnings[0], ContainsSubstring(reason));
  };
  SECTION("anyone can write it") {
    chmod(folder.c_str(), GENERATE(0777, 01777, 0702));
    check_warning("anyone can write to " + folder.native());
  }
  SECTION("its group can") {
    chmod(folder.c_str(), 0770);
    check_warning("anyone in group");
  }
  SECTION("anyone can replace it") {
    chmod(root.path().c_str(), 0777);
    check_warning("anyone can write to " + fs::canonical(root.path()).native() + ";");
  }
  SECTION("anyone can write an entry") {
    chmod(file(1).c_str(), 0666);
    check_warning("anyone can write to " + file(1).native());
  }
  SECTION("it is someone else's") {
    if (chown(folder.c_str(), 12345, 0) == 0) check_warning("user 12345 owns");
  }
}

TEST_CASE_METHOD(DiskFixture, "what is made under a lax umask, below a sticky folder, draws no warning") {
  chmod(root.path().c_str(), 01777);
  const mode_t usual = umask(0);
  open().store(key(1), kernel());
  umask(usual);
  CHECK(open().find(key(1)));
  CHECK(warnings.empty());
}

TEST_CASE_METHOD(DiskFixture, "a path that is a file, or no path at all, is one warning") {
  const fs::path plain_file = root.path() / "file";
  std::ofstream(plain_file) << "mine";
  for (const fs::path& path : {plain_file, plain_file / "below", fs::path()}) {
    warnings.clear();
    DiskCache cache = open_at(path);
    for (const int number : {1, 2}) cache.store(key(number), kernel());
    cache.clear();
    CHECK_FALSE(cache.find(key(1)));
    REQUIRE(warnings.size() == 1);
    CHECK_THAT(warnings[0], ContainsSubstring(path) && ContainsSubstring("memory only"));
  }
  CHECK(fs::file_size(plain_file) == 4);
}

TEST_CASE_METHOD(DiskFixture, "a limit of zero turns the disk cache off quietly") {
  open(0).store(key(1), kernel());
  CHECK_FALSE(fs::exists(folder));
  CHECK(warnings.empty());
}

TEST_CASE("the default folder follows the environment") {
  const test::ScopedVariable no_choice("FUSECHAIN_CACHE_DIR", nullptr);
  const test::ScopedVariable relative_xdg("XDG_CACHE_HOME", "relative");
  const test::ScopedVariable no_home("HOME", nullptr);
  CHECK(default_cache_folder().empty());
  const test::ScopedVariable home("HOME", "/home/ada");
  CHECK(default_cache_folder() == "/home/ada/.cache/fusechain");
  const test::ScopedVariable xdg("XDG_CACHE_HOME", "/xdg");
  CHECK(default_cache_folder() == "/xdg/fusechain");
  const test::ScopedVariable choice("FUSECHAIN_CACHE_DIR", "/chosen");
  CHECK(default_cache_folder() == "/chosen");
}

}  // namespace fusechain::jit
