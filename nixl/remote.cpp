#include "remote.h"

#include <vector>

namespace weft_nixl {

struct Remote::Opening {
	std::shared_ptr<Remote> remote;
	weft_status status{};
	weft_remote sign_handle{};
	Sign sign{};
	std::optional<Error> failure{};

	std::string_view key() const { return {reinterpret_cast<const char *>(sign.key), std::min<size_t>(sign.len, sizeof sign.key)}; }
};

Remote::~Remote() {
	if (handle_.id != 0) weft_remote_close(handle_);
}

void Remote::open(weft_endpoint endpoint, std::span<const std::weak_ptr<Remote>> remotes) {
	std::vector<Opening> all;
	for (const auto &wanted : remotes) {
		auto remote = wanted.lock();
		if (remote) all.push_back({std::move(remote)});
	}
	// A step starts an operation for each that has not failed and then waits, so that all share one round trip.
	const auto step = [&all](auto start) {
		for (Opening &o : all) {
			const int code = o.failure ? WEFT_OK : start(o);
			if (code < 0) o.failure = Error::last(code);
		}
		for (Opening &o : all) {
			const int code = o.status.code == WEFT_PENDING ? weft_wait(o.status.request, WEFT_FOREVER, &o.status) : WEFT_OK;
			if (code < 0) o.failure = Error::last(code);
		}
	};
	step([endpoint](Opening &o) { return weft_open(endpoint, o.remote->sign_key_.data(), o.remote->sign_key_.size(), &starting, &o.status); });
	step([](Opening &o) {
		o.sign_handle = o.status.remote;
		return weft_get(o.sign_handle, 0, weft_bytes(&o.sign, sizeof o.sign), &starting, &o.status);
	});
	step([endpoint](Opening &o) -> int {
		if (o.key().empty()) o.failure.emplace(Error::missing, "that memory is no longer registered");
		if (o.failure || o.key() == o.remote->key_) return WEFT_OK;
		return weft_open(endpoint, o.key().data(), o.key().size(), &starting, &o.status);
	});
	for (const Opening &o : all) {
		if (o.sign_handle.id != 0) weft_remote_close(o.sign_handle);
		o.remote->opened(o);
	}
}

void Remote::opened(const Opening &opening) {
	const std::lock_guard lock(mutex_);
	failure_ = opening.failure;
	if (failure_ || opening.key() == key_) return;
	if (handle_.id != 0) weft_remote_close(handle_);
	handle_ = opening.status.remote;
	key_ = opening.key();
}

weft_remote Remote::handle() const {
	const std::lock_guard lock(mutex_);
	if (failure_) throw *failure_;
	return handle_;
}

} // namespace weft_nixl
