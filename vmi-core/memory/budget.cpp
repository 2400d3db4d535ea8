#include "memory/budget.hpp"

#include <utility>

#include <fmt/core.h>

namespace vesper {

void Budget::restart_work() {
    event_++;
    event_began_.reset();
    working_ = nullptr;
}

void Reservation::swap(Reservation& other) noexcept {
    std::swap(quota_, other.quota_);
    std::swap(resource_, other.resource_);
    std::swap(amount_, other.amount_);
}

Reservation& Reservation::operator=(Reservation&& other) noexcept {
    Reservation taken(std::move(other));
    swap(taken);
    return *this;
}

bool Reservation::grow(uint64_t amount) {
    if (quota_ && !quota_->claim(resource_, amount)) {
        return false;
    }
    amount_ += amount;
    return true;
}

void Reservation::set(uint64_t amount) {
    if (quota_ && amount != amount_) {
        quota_->count(resource_, amount - amount_);
    }
    amount_ = amount;
}

Quota::~Quota() {
    if (budget_->working_ == this) {
        budget_->working_ = nullptr;
    }
}

void Quota::degrade(const char* kind, const std::string& words) {
    if (std::ranges::find(passed_, kind) == passed_.end()) {
        passed_.push_back(kind);
        if (on_limit) {
            on_limit(words);
        }
    }
}

void Quota::pass(LimitName name, uint64_t limit, const char* unit, const char* scope,
                 const char* loss) {
    if (std::ranges::find(passed_, unit) == passed_.end()) { // A hog comes here for every page.
        count_limit(name);
        degrade(unit,
                fmt::format("is past the limit of {} {} for {}; {}", limit, unit, scope, loss));
    }
}

void Quota::pass(const PastLimit& limit) {
    degrade(limit.unit, fmt::format("is past the limit of {} {}; the rest went unchecked",
                                    limit.limit, limit.unit));
}

bool Quota::has_room(Resource resource, uint64_t amount) const {
    const auto i = size_t(resource);
    const Limit& limit = limits()[resource];
    const bool modest = app_.at(i) + amount <= limit.guest / 16;
    return amount == 0 ||
           (used_.at(i) + amount <= limit.process &&
            budget_->used_.at(i) + amount <= limit.guest - (modest ? 0 : limit.guest / 4));
}

bool Quota::claim(Resource resource, uint64_t amount) {
    const Limit& limit = limits()[resource];
    if (has_room(resource, amount)) {
        count(resource, amount);
        return true;
    }
    if (used_.at(size_t(resource)) + amount > limit.process) {
        pass(limit.name, limit.process, limit.unit, "one process", limit.loss);
    } else {
        pass(limit.name, limit.guest, limit.unit, "one guest, or its app's share of that",
             limit.loss);
    }
    return false;
}

// A change may have wrapped round, to stand for a fall.
void Quota::count(Resource resource, uint64_t change) {
    for (Budget::Amounts* amounts : {&used_, &app_, &budget_->used_}) {
        amounts->at(size_t(resource)) += change;
    }
}

Reservation Quota::take(Resource resource) {
    Reservation reservation(shared_from_this(), resource);
    return reservation.grow(1) ? std::move(reservation) : Reservation{};
}

void Quota::spend(uint64_t steps) {
    Budget& budget = *budget_;
    uint64_t& effort = budget.memory_.effort;
    if (budget.working_ != nullptr) {
        budget.working_->work_ += effort - budget.turn_began_;
    }
    if (std::exchange(event_, budget.event_) != budget.event_) {
        work_ = 0;
    }
    budget.event_began_ = budget.event_began_.value_or(effort);
    budget.working_ = this;
    budget.turn_began_ = effort;
    effort += steps;
}

bool Quota::has_slack() {
    spend(0);
    return budget_->memory_.effort - *budget_->event_began_ < limits().work.process / 4;
}

bool Quota::may_work(uint64_t steps) {
    spend(0);
    const Limit& limit = limits().work;
    uint64_t& effort = budget_->memory_.effort;
    if (work_ > limit.process) {
        pass(limit.name, limit.process, limit.unit, "one process", limit.loss);
        return false;
    }
    if (effort - *budget_->event_began_ > limit.guest && work_ > limits().spare_work) {
        pass("event_work", limit.guest, limit.unit, "one guest", limit.loss);
        return false;
    }
    effort += steps;
    return true;
}

} // namespace vesper
