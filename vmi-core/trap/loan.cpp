#include "trap/loan.hpp"

namespace vesper {

bool Loan::lend(Event& event, Gfn code, uint64_t borrower) {
    vcpus_.erase(event.vcpu);
    if (borrower != borrower_) {
        if (!vcpus_.empty()) {
            return false;
        }
        lease_.revoke_all();
        borrower_ = borrower;
    }
    lease_.grant(code, Access::x);
    event.reply.view = lease_.view();
    return true;
}

void Loan::allow_write(Event& event) {
    lease_.grant(event.frame(), Access::w);
    event.reply.view = lease_.view();
}

void Loan::settle(Event& event) {
    if (event.reply.view && lease_.is(*event.reply.view)) {
        vcpus_.insert(event.vcpu);
        return;
    }
    vcpus_.erase(event.vcpu);
    if (covers(event) && !event.reply.view) {
        event.reply.view = guest_view_;
    }
}

} // namespace vesper
