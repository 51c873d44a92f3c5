// The header is also C++.
#include <weft.h>

#include <iostream>

int main() {
	weft_config config = weft_default_config();
	config.transports = "tcp";
	weft_options options = weft_default_options();
	options.timeout = WEFT_MILLISECOND;
	weft_worker worker;
	if (weft_worker_create(&config, &worker) != WEFT_OK ||
		weft_recv_match(worker, weft_match{}, weft_bytes(nullptr, 0), &options, nullptr) != WEFT_E_TIMEOUT) {
		std::cerr << weft_error() << '\n';
		return 1;
	}
	return weft_worker_close(worker);
}
