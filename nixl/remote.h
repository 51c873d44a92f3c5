// A registration of another agent's, as a target of transfers.
#pragma once

#include <optional>
#include <span>

#include "registry.h"

namespace weft_nixl {

class Peer;

class Remote {
public:
	Remote(std::shared_ptr<Peer> peer, Extent extent, std::string sign_key, weft_region direct = {})
		: peer(std::move(peer)), extent(extent), direct(direct), sign_key_(std::move(sign_key)) {}
	Remote(const Remote &) = delete;
	Remote &operator=(const Remote &) = delete;
	~Remote();

	// Reads the sign of each, and opens the region that it names unless that is open. It waits for the owner.
	static void open(weft_endpoint endpoint, std::span<const std::weak_ptr<Remote>> remotes);

	// Returns what the last open gave, or throws why that failed.
	weft_remote handle() const;

	const std::shared_ptr<Peer> peer;
	const Extent extent;
	const weft_region direct; // the region itself if it is this agent's own host memory, or else zero

	bool asked = false; // It has been put in line to be opened. The peer's mutex guards this.

private:
	struct Opening;

	void opened(const Opening &opening);

	const std::string sign_key_;
	std::string key_; // of the handle; only open uses it

	mutable std::mutex mutex_;
	weft_remote handle_{};
	std::optional<Error> failure_;
};

} // namespace weft_nixl
