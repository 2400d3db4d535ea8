#include "image/image.hpp"

#include <cstring>
#include <dlfcn.h>
#include <link.h>
#include <random>
#include <unistd.h>

#include <gmock/gmock.h>

#include "base/files.hpp"
#include "image/symbols.hpp"
#include "model/model.hpp"

namespace vesper {
namespace {

ImageFile file_of(const std::string& file) {
    return {[&](uint64_t offset, std::span<uint8_t> bytes) {
                ASSERT_LE(offset + bytes.size(), file.size());
                std::memcpy(bytes.data(), &file[offset], bytes.size());
            },
            file.size()};
}

std::optional<Image> image_of(const std::string& file) {
    return read_image(file_of(file));
}

std::string own_file() {
    return read_file("/proc/self/exe", 1 << 30);
}

TEST(Image, AgreesWithWhatTheLoaderMadeOfThisProgram) {
    const Image image = image_of(own_file()).value();
    const Va base{_r_debug.r_map->l_addr};
    const std::string maps = read_file("/proc/self/maps", 1 << 24);
    const auto line_for = [&](const Segment& segment, const char* permissions) {
        std::array<char, 80> line{};
        std::snprintf(line.data(), line.size(), "%08lx-%08lx %s %08lx",
                      segment.at(base).begin.value, segment.at(base).end.value, permissions,
                      segment.offset);
        return std::string(line.data());
    };
    ASSERT_EQ(image.code.size(), 1U);
    EXPECT_NE(maps.find(line_for(image.code[0], "r-xp")), std::string::npos) << maps;
    EXPECT_NE(maps.find(line_for(image.imports.value(), "r--p")), std::string::npos) << maps;
}

TEST(Image, NamesAFunctionAsTheLoaderDoesWithItsAliases) {
    Dl_info library{};
    void* function = dlsym(RTLD_NEXT, "getppid");
    ASSERT_NE(dladdr(function, &library), 0);
    const std::string file = read_file(library.dli_fname, 1 << 30);
    const uint64_t address = static_cast<char*>(function) - static_cast<char*>(library.dli_fbase);
    const Symbol symbol = export_at(file_of(file), address + 3);
    EXPECT_THAT(symbol.names, testing::Contains("getppid"));
    EXPECT_EQ(symbol.address, address);
    const uint64_t aliased =
        static_cast<char*>(dlsym(RTLD_NEXT, "__getpid")) - static_cast<char*>(library.dli_fbase);
    EXPECT_THAT(export_at(file_of(file), aliased).names,
                testing::UnorderedElementsAre("getpid", "__getpid"));
    EXPECT_THAT(export_at(file_of(file), 100).names, testing::IsEmpty());
}

// LLD puts copies of a library's read-only data there.
TEST(Image, ImportTablesEndWhereRelroLeavesTheFile) {
    std::string file = tiny_elf(page_size);
    const uint64_t size = 3 * page_size;
    std::memcpy(&file[sizeof(Elf64_Ehdr) + sizeof(Elf64_Phdr) + offsetof(Elf64_Phdr, p_memsz)],
                &size, sizeof size);
    file.resize(8 * page_size);
    EXPECT_EQ(image_of(file).value().imports.value().size, page_size);
}

TEST(Image, OtherFilesAreNotImages) {
    for (const std::string& file : {std::string(), std::string("#!/bin/sh\n"), std::string("MZ"),
                                    own_file().substr(0, 100)}) {
        EXPECT_FALSE(image_of(file));
    }
}

TEST(Image, DamagedHeadersGiveOnlyWholePagesOfTheFile) {
    const std::string original = own_file().substr(0, 1 << 20);
    std::mt19937 dice(3);
    std::string file = original;
    int accepted = 0;
    for (int round = 0; round < 20000; round++) {
        constexpr size_t headers = 800;
        file.replace(0, headers, original, 0, headers);
        for (int damage = 0; damage < 12; damage++) {
            file[dice() % headers] = char(dice());
        }
        for (const Segment& segment : image_of(file).value_or(Image{}).code) {
            accepted++;
            ASSERT_EQ((segment.address | segment.offset | segment.size) % page_size, 0U);
            ASSERT_LE(segment.offset + segment.size, pages_for(file.size()) * page_size);
        }
    }
    EXPECT_GT(accepted, 0);
}

} // namespace
} // namespace vesper
