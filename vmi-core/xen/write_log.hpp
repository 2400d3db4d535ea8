#pragma once

#include <vector>

#include "xen/domain.hpp"

namespace vesper {

// Xen's log-dirty mode, for as long as this exists. Xen uses PML for it where it can.
class WriteLog {
public:
    explicit WriteLog(const Domain& domain);
    ~WriteLog();
    WriteLog(const WriteLog&) = delete;
    WriteLog& operator=(const WriteLog&) = delete;

    // The frames that have been written since the last call, or the start.
    std::vector<Gfn> take();

private:
    void require_unprotected() const;

    const Domain& domain_;
};

} // namespace vesper
