// The self-check.
#include "guest/session.hpp"

namespace vesper {

std::vector<std::string> Session::verify() {
    const Domain::Pause pause(domain_);
    serve_waiting();
    std::vector<std::string> findings;
    for (const Gfn frame : altp2m_.altered_frames()) {
        domain_.progress();
        if (altp2m_.audit(frame) != Altp2m::Finding::sound) {
            findings.push_back(fmt::format("frame {:#x} had lost its rights", frame.value));
        }
    }
    return findings;
}

} // namespace vesper
