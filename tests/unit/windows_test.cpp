#include <cstring>

#include <gtest/gtest.h>

#include "base/files.hpp"
#include "base/text.hpp"
#include "os/windows/loader.hpp"
#include "os/windows/users.hpp"
#include "policy/path_pattern.hpp"

namespace vesper {
namespace {

// One of the stand-ins' DLLs, which has imports, and relocations in its code.
class Loader : public testing::Test {
protected:
    std::string file = read_file(VESPER_TWIN_DLL, 1 << 20);
    PeFile image = PeFile::open({[this](uint64_t offset, std::span<uint8_t> bytes) {
                                     std::memcpy(bytes.data(), &file[offset], bytes.size());
                                 },
                                 file.size()})
                       .value();
    Va preferred{image.preferred_base()};
    Va elsewhere = preferred + 0x10000000;

    bool awaits(Va base, uint64_t address, uint64_t value) const {
        return nt::awaits_loader(image, base, address, [&](auto /*field*/) { return value; });
    }

    uint64_t in_code(bool relocated) const {
        const PeFile::Section& code = image.sections().at(0);
        for (uint64_t address = code.address; address < code.address + code.size; address++) {
            if (image.relocation_at(address).has_value() == relocated) {
                return address;
            }
        }
        throw std::logic_error("the DLL has no such byte");
    }
};

TEST_F(Loader, MayFillEachImportSlotOnce) {
    const uint64_t slot = image.imports().at(0).slot;
    EXPECT_TRUE(awaits(preferred, slot, 0x3050));
    EXPECT_TRUE(awaits(preferred, slot, 0x8000000000000007));
    EXPECT_FALSE(awaits(preferred, slot, 0x7ffb12345678));
    EXPECT_FALSE(awaits(preferred, slot + 3, 0x7ffb12345678));
}

TEST_F(Loader, MayRelocateEachFieldOnceAndTouchNoOtherCode) {
    EXPECT_TRUE(awaits(elsewhere, in_code(true), preferred.value + 0x2000));
    EXPECT_FALSE(awaits(elsewhere, in_code(true), elsewhere.value + 0x2000));
    EXPECT_FALSE(awaits(preferred, in_code(true), preferred.value + 0x2000));
    EXPECT_FALSE(awaits(elsewhere, in_code(false), preferred.value + 0x2000));
}

TEST(LoaderPath, IsOnlyTheSystemsOwnNtdll) {
    EXPECT_TRUE(nt::is_loader(R"(C:\Windows\System32\ntdll.dll)"));
    EXPECT_TRUE(nt::is_loader(R"(D:\WINDOWS\SysWOW64\NTDLL.DLL)"));
    EXPECT_FALSE(nt::is_loader(R"(C:\Users\a\Windows\System32\ntdll.dll)"));
    EXPECT_FALSE(nt::is_loader(""));
}

TEST(WindowsPath, IsAUsersUnlessOnlyAdministratorsCanWriteThere) {
    for (const char* path : {R"(C:\Windows\System32\a.dll)", R"(c:\program files (x86)\A\a.dll)",
                             R"(C:\Program Files\Temp\a.dll)", R"(C:\Windows\Templates\a.dll)"}) {
        EXPECT_FALSE(nt::is_user_writable(path)) << path;
    }
    for (const char* path :
         {R"(C:\Users\u\Downloads\a.dll)", R"(C:\ProgramData\a.dll)", R"(C:\windows\temp\a.dll)",
          R"(C:\Windows\System32\Tasks\a.dll)", R"(C:\Windows\Tracing:a.dll)",
          R"(C:\Windows2\a.dll)", R"(E:\Windows\a.dll)", R"(\\server\share\a.dll)", ""}) {
        EXPECT_TRUE(nt::is_user_writable(path)) << path;
    }
}

TEST(Text, KeepsAllOfANameWithAnUnpairedSurrogate) {
    EXPECT_EQ(to_utf8(u"\u00e9\U0001f600"), "\u00e9\U0001f600");
    EXPECT_EQ(to_utf8(std::u16string{u'a', 0xd800, u'b', 0xdc00}), "a\ufffdb\ufffd");
}

TEST(Text, WindowsPathsIgnoreCaseBeyondAscii) {
    EXPECT_TRUE(PathPattern("c:\\b\u00fcro\\\u0434.exe").matches("C:\\B\u00dcRO\\\u0414.EXE"));
    EXPECT_FALSE(PathPattern("c:\\buro\\a.exe").matches("C:\\B\u00dcRO\\a.exe"));
}

} // namespace
} // namespace vesper
