#include "guest/auditor.hpp"

#include <utility>

#include "base/error.hpp"

namespace vesper {
namespace {

// Frames for each tick. Resets come in crowds, so after one we look harder.
constexpr size_t quiet_pace = 16;
constexpr size_t alert_pace = 1024;

} // namespace

bool Auditor::record(Gfn frame, Altp2m::Finding finding) {
    if (finding == Altp2m::Finding::sound) {
        return false;
    }
    memory_.forget(frame);
    (finding == Altp2m::Finding::lost ? counters_.rights_repaired : counters_.frames_renewed)++;
    return true;
}

void Auditor::tick() {
    if (altp2m_.emptied()) {
        throw Error("Xen has emptied its view, because its kernel dropped a frame of ours");
    }
    const uint64_t annex = domain_.journal().annex.size();
    domain_.allow_extra_pages(annex);
    const uint64_t pages = domain_.pages() - annex;
    const bool ballooned = std::exchange(pages_, pages) != pages;
    if (ballooned) {
        memory_.forget_all(); // Or the host would not get back the pages that we have mapped.
    }

    if (unchecked_.empty()) {
        unchecked_ = altp2m_.altered_frames();
    }
    for (size_t done = 0; !unchecked_.empty() &&
                          done < (counters_.rights_repaired > reported_ ? alert_pace : quiet_pace);
         done++) {
        record(unchecked_.back(), altp2m_.audit(unchecked_.back()));
        unchecked_.pop_back();
    }
    if (std::exchange(reported_, counters_.rights_repaired) != counters_.rights_repaired) {
        enforcer_.gap("Xen reset the rights of guarded frames, as it does for a balloon or in "
                      "log-dirty mode; they have been repaired");
    }
}

} // namespace vesper
