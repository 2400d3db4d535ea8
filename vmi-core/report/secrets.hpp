#pragma once

#include <string>

namespace vesper {

// A command line with *** in place of the usual forms of passwords, tokens and keys.
std::string mask_secrets(std::string line);

} // namespace vesper
