#include "runtime/cpu/loader.hpp"

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <span>
#include <system_error>
#include <vector>

#include "core/text.hpp"

// A static linker for position-independent code of the small code model. The relocations are those
// of the System V psABI for x86-64, and of "ELF for the Arm 64-bit Architecture".
namespace structjit::cpu {
namespace {

using Address = std::uint64_t;

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail(ErrorCode::compile_failed, "could not load a CPU kernel: ", parts...);
}

void require(bool condition, const char* what) {
  if (!condition) refuse("its object file is damaged, in ", what);
}

/// All that a kernel may call: what the compiler emits by itself, and a little of libm.
constexpr std::array kRuntimeSymbols{
    "memcpy", "memmove", "memset",        "fma",         "fmaf", "sinf",  "cosf",  "sincosf",
    "sin",    "cos",     "sincos",        "log",         "logf", "log2",  "log2f", "log1p",
    "log1pf", "expm1",   "expm1f",        "pow",         "powf", "tanh",  "erf",   "erff",
    "erfc",   "erfcf",   "floor",         "floorf",      "ceil", "ceilf", "trunc", "truncf",
    "rint",   "rintf",   "__extendhfsf2", "__truncsfhf2"};

Address runtime_symbol(std::string_view name) {
  const auto* known = std::ranges::find(kRuntimeSymbols, name);
  void* address = known == kRuntimeSymbols.end() ? nullptr : dlsym(RTLD_DEFAULT, *known);
  if (address == nullptr) refuse("it uses ", name.substr(0, 200), ", which a kernel may not");
  return reinterpret_cast<Address>(address);
}

/// A symbol's PLT entry and its GOT entry in one: a jump through the address that follows it.
struct Stub {
  std::array<std::uint32_t, 2> jump;
  Address target;
};

/// A place to patch, and what it refers to.
struct Fixup {
  std::span<std::byte> rest;  ///< From the place to the end of its section.
  Address symbol;
  Address callee;  ///< The symbol, or its stub if it is outside the object and so may be far away.
  Address got_entry;
  Address addend;

  [[nodiscard]] Address place() const { return reinterpret_cast<Address>(rest.data()); }

  /// Replaces `count` bits of the word at the place, from bit `first` up.
  template <class Word = std::uint32_t>
  void set_bits(Address value, int first = 0, int count = 8 * sizeof(Word)) const {
    require(rest.size() >= sizeof(Word), "a relocation's offset");
    const Address mask = ~Address{0} >> (64 - count) << first;
    Word word = 0;
    std::memcpy(&word, rest.data(), sizeof word);
    word = static_cast<Word>((word & ~mask) | (value << first & mask));
    std::memcpy(rest.data(), &word, sizeof word);
  }
};

/// `to - from`, which must fit a signed number of `bits` bits.
Address distance(Address from, Address to, int bits) {
  require((to - from + (Address{1} << (bits - 1))) >> bits == 0, "a relocation's range");
  return to - from;
}

void relocate_x86_64(Address type, const Fixup& fixup) {
  const auto set_relative = [&](Address to) {
    fixup.set_bits(distance(fixup.place(), to + fixup.addend, 32));
  };
  switch (type) {
    case R_X86_64_64: fixup.set_bits<Address>(fixup.symbol + fixup.addend); break;
    case R_X86_64_PC32: set_relative(fixup.symbol); break;
    case R_X86_64_PLT32: set_relative(fixup.callee); break;
    case R_X86_64_GOTPCREL:
    case R_X86_64_GOTPCRELX:
    case R_X86_64_REX_GOTPCRELX: set_relative(fixup.got_entry); break;
    default: refuse("its object file has a relocation of the unknown type ", type);
  }
}

void relocate_aarch64(Address type, const Fixup& fixup) {
  constexpr Address kInPage = 0xfff;
  const Address target = fixup.symbol + fixup.addend;
  const auto set_page = [&](Address to) {
    const Address pages = distance(fixup.place() & ~kInPage, to & ~kInPage, 33) >> 12;
    fixup.set_bits(pages, 29, 2);
    fixup.set_bits(pages >> 2, 5, 19);
  };
  // A load or a store counts its offset in elements.
  const auto set_offset = [&](Address to, Address element_bytes) {
    require(to % element_bytes == 0, "a relocation's alignment");
    fixup.set_bits((to & kInPage) / element_bytes, 10, 12);
  };
  switch (type) {
    case R_AARCH64_ABS64: fixup.set_bits<Address>(target); break;
    case R_AARCH64_PREL32: fixup.set_bits(distance(fixup.place(), target, 32)); break;
    case R_AARCH64_CALL26:
    case R_AARCH64_JUMP26:
      fixup.set_bits(distance(fixup.place(), fixup.callee + fixup.addend, 28) >> 2, 0, 26);
      break;
    case R_AARCH64_ADR_PREL_PG_HI21: set_page(target); break;
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC: set_offset(target, 1); break;
    case R_AARCH64_LDST16_ABS_LO12_NC: set_offset(target, 2); break;
    case R_AARCH64_LDST32_ABS_LO12_NC: set_offset(target, 4); break;
    case R_AARCH64_LDST64_ABS_LO12_NC: set_offset(target, 8); break;
    case R_AARCH64_LDST128_ABS_LO12_NC: set_offset(target, 16); break;
    case R_AARCH64_ADR_GOT_PAGE:
      require(fixup.addend == 0, "a relocation's addend");
      set_page(fixup.got_entry);
      break;
    case R_AARCH64_LD64_GOT_LO12_NC: set_offset(fixup.got_entry, 8); break;
    default: refuse("its object file has a relocation of the unknown type ", type);
  }
}

struct Machine {
  Elf64_Half number;
  std::array<std::uint32_t, 2> jump;
  void (*relocate)(Address type, const Fixup& fixup);
};

/// jmp *2(%rip); ud2
constexpr Machine kX86{EM_X86_64, {0x000225ff, 0x0b0f0000}, relocate_x86_64};
/// ldr x16, .+8; br x16
constexpr Machine kArm{EM_AARCH64, {0x58000050, 0xd61f0200}, relocate_aarch64};

#ifdef __aarch64__
constexpr bool kIsArm = true;
#else
constexpr bool kIsArm = false;
#endif
constexpr Machine kHost = kIsArm ? kArm : kX86;

/// The tables of an object file, each of which lies inside it.
class ObjectFile {
 public:
  explicit ObjectFile(std::string_view file) : file_(file) {
    const auto header = table<Elf64_Ehdr>(0, sizeof(Elf64_Ehdr)).front();
    require(file.starts_with(ELFMAG) && header.e_ident[EI_CLASS] == ELFCLASS64 &&
                header.e_ident[EI_DATA] == ELFDATA2LSB && header.e_type == ET_REL &&
                header.e_shentsize == sizeof(Elf64_Shdr),
            "its header");
    if (header.e_machine != kHost.number) refuse("its object file is for another kind of CPU");
    sections_ = table<Elf64_Shdr>(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
    const auto symbols = std::ranges::find(sections_, SHT_SYMTAB, &Elf64_Shdr::sh_type);
    require(symbols != sections_.end(), "its symbol table");
    symbols_ = table<Elf64_Sym>(symbols->sh_offset, symbols->sh_size);
    names_ = contents(section(symbols->sh_link));
  }

  [[nodiscard]] std::span<const Elf64_Shdr> sections() const { return sections_; }
  [[nodiscard]] std::span<const Elf64_Sym> symbols() const { return symbols_; }

  [[nodiscard]] const Elf64_Shdr& section(std::size_t index) const {
    require(index < sections_.size(), "a section's index");
    return sections_[index];
  }
  [[nodiscard]] std::string_view contents(const Elf64_Shdr& section) const {
    return bytes(section.sh_offset, section.sh_size);
  }
  [[nodiscard]] std::vector<Elf64_Rela> relocations(const Elf64_Shdr& section) const {
    return table<Elf64_Rela>(section.sh_offset, section.sh_size);
  }
  [[nodiscard]] std::string_view name_of(const Elf64_Sym& symbol) const {
    const std::size_t end = names_.find('\0', symbol.st_name);
    require(end != std::string_view::npos, "a symbol's name");
    return names_.substr(symbol.st_name, end - symbol.st_name);
  }

 private:
  [[nodiscard]] std::string_view bytes(std::size_t offset, std::size_t size) const {
    require(offset <= file_.size() && size <= file_.size() - offset, "its length");
    return file_.substr(offset, size);
  }

  /// A copy, since the file need not be aligned.
  template <class Row>
  [[nodiscard]] std::vector<Row> table(std::size_t offset, std::size_t size) const {
    const std::string_view source = bytes(offset, size);
    require(size % sizeof(Row) == 0, "a table's size");
    std::vector<Row> rows(size / sizeof(Row));
    std::ranges::copy(source, reinterpret_cast<char*>(rows.data()));
    return rows;
  }

  std::string_view file_;
  std::vector<Elf64_Shdr> sections_;
  std::vector<Elf64_Sym> symbols_;
  std::string_view names_;
};

constexpr int kCode = PROT_READ | PROT_EXEC;
constexpr int kVariables = PROT_READ | PROT_WRITE;

/// PROT_NONE for a section that is not loaded.
int protection_of(const Elf64_Shdr& section) {
  if ((section.sh_flags & SHF_ALLOC) == 0) return PROT_NONE;
  if (section.sh_type == SHT_INIT_ARRAY || (section.sh_flags & SHF_TLS) != 0)
    refuse("it has a thread-local variable, or a global one that needs a constructor");
  const bool is_code = (section.sh_flags & SHF_EXECINSTR) != 0;
  if ((section.sh_flags & SHF_WRITE) == 0) return is_code ? kCode : PROT_READ;
  require(!is_code, "a section's flags");
  return kVariables;
}

/// Where each section goes. The stubs come first, then a run of whole pages for each protection.
struct Layout {
  struct Segment {
    int protection;
    std::size_t begin = 0;
    std::size_t end = 0;
  };

  explicit Layout(const ObjectFile& file)
      : offsets(file.sections().size()), bytes(file.symbols().size() * sizeof(Stub)) {
    constexpr std::size_t kMaxBytes = 128 << 20;  // The reach of a branch on Arm.
    const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    const auto align = [&](std::size_t to) { return bytes = (bytes + to - 1) / to * to; };
    std::size_t begin = 0;
    for (Segment& segment : segments) {
      for (std::size_t i = 0; i < offsets.size(); ++i) {
        const Elf64_Shdr& section = file.section(i);
        if (protection_of(section) != segment.protection) continue;
        const std::size_t alignment = std::max<std::size_t>(section.sh_addralign, 1);
        if (page % alignment != 0) refuse("it has a section aligned to ", alignment, " bytes");
        offsets[i] = align(alignment);
        bytes += std::min<std::size_t>(section.sh_size, kMaxBytes);
        if (bytes >= kMaxBytes) refuse("its code and data take 128 MiB or more");
      }
      segment.begin = begin;
      segment.end = begin = align(page);
    }
  }

  std::array<Segment, 3> segments{{{kCode}, {PROT_READ}, {kVariables}}};
  std::vector<std::size_t> offsets;
  std::size_t bytes;
};

/// The memory is writable until `seal`, and executable only after it.
class Linker {
 public:
  explicit Linker(std::string_view object) : file_(object), layout_(file_) {}

  LoadedObject link(std::string_view entry) && {
    const Elf64_Sym& function = find_function(entry);
    map_sections();
    for (const Elf64_Shdr& section : file_.sections()) {
      require(section.sh_type != SHT_REL, "a section's type");
      if (section.sh_type != SHT_RELA) continue;
      if (protection_of(file_.section(section.sh_info)) == PROT_NONE) continue;
      for (const Elf64_Rela& relocation : file_.relocations(section))
        apply(relocation, section.sh_info);
    }
    seal();
    void* address = from(function.st_shndx, function.st_value).data();
    return {std::move(memory_), address};
  }

 private:
  [[nodiscard]] const Elf64_Sym& find_function(std::string_view name) const {
    for (const Elf64_Sym& symbol : file_.symbols()) {
      if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || file_.name_of(symbol) != name) continue;
      const Elf64_Shdr& section = file_.section(symbol.st_shndx);
      require(protection_of(section) == kCode && symbol.st_value < section.sh_size,
              "its entry point");
      return symbol;
    }
    refuse("its object file has no function ", name);
  }

  void map_sections() {
    void* memory = mmap(nullptr, layout_.bytes, kVariables, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
      fail(ErrorCode::out_of_memory, "could not map ", layout_.bytes, " bytes for a CPU kernel");
    memory_ = {static_cast<std::byte*>(memory), Unmap{layout_.bytes}};
    for (std::size_t i = 0; i < file_.sections().size(); ++i) {
      const Elf64_Shdr& section = file_.section(i);
      if (protection_of(section) == PROT_NONE || section.sh_type == SHT_NOBITS) continue;
      const std::string_view contents = file_.contents(section);
      std::memcpy(from(i, 0).data(), contents.data(), contents.size());
    }
  }

  /// A loaded section, from `offset` to its end.
  [[nodiscard]] std::span<std::byte> from(std::size_t index, std::size_t offset) const {
    const Elf64_Shdr& section = file_.section(index);
    require(protection_of(section) != PROT_NONE && offset <= section.sh_size, "an offset");
    return {memory_.get() + layout_.offsets[index] + offset, section.sh_size - offset};
  }

  void apply(const Elf64_Rela& relocation, std::size_t section) const {
    const std::size_t index = ELF64_R_SYM(relocation.r_info);
    require(index < file_.symbols().size(), "a symbol's index");
    const Elf64_Sym& symbol = file_.symbols()[index];
    const bool is_outside = symbol.st_shndx == SHN_UNDEF;
    Stub& stub = reinterpret_cast<Stub*>(memory_.get())[index];
    if (stub.target == 0) {
      stub = {kHost.jump, is_outside ? runtime_symbol(file_.name_of(symbol))
                                     : reinterpret_cast<Address>(
                                           from(symbol.st_shndx, symbol.st_value).data())};
    }
    kHost.relocate(ELF64_R_TYPE(relocation.r_info),
                   {.rest = from(section, relocation.r_offset),
                    .symbol = stub.target,
                    .callee = is_outside ? reinterpret_cast<Address>(&stub) : stub.target,
                    .got_entry = reinterpret_cast<Address>(&stub.target),
                    .addend = static_cast<Address>(relocation.r_addend)});
  }

  void seal() const {
    char* base = reinterpret_cast<char*>(memory_.get());
    __builtin___clear_cache(base, base + layout_.segments.front().end);
    for (const auto& [protection, begin, end] : layout_.segments) {
      if (end > begin && mprotect(base + begin, end - begin, protection) != 0)
        refuse("mprotect failed: ", std::generic_category().message(errno));
    }
  }

  ObjectFile file_;
  Layout layout_;
  std::unique_ptr<std::byte, Unmap> memory_;
};

}  // namespace

void Unmap::operator()(std::byte* memory) const { munmap(memory, bytes); }

LoadedObject load_object(std::string_view object, std::string_view entry) {
  return Linker(object).link(entry);
}

}  // namespace structjit::cpu
