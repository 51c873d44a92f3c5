package cpu

// Fence orders every earlier load and store before every later one.
func Fence()

// StoreFence orders earlier stores before later stores.
func StoreFence()

// LoadFence orders earlier loads before later loads and stores.
func LoadFence()
