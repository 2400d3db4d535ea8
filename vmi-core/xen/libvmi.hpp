// LibVMI's header, or where only its library is at hand, the few opaque-handle calls that we use.
#pragma once

#ifdef VESPER_SYSTEM_LIBVMI
#include <libvmi/libvmi.h>
#else
#include <cstddef>
#include <cstdint>

extern "C" {
using vmi_instance_t = struct vmi_instance*;
enum status_t { VMI_SUCCESS, VMI_FAILURE };
enum vmi_mode_t { VMI_XEN };
enum vmi_init_error_t { VMI_INIT_ERROR_NONE };
constexpr uint64_t VMI_INIT_DOMAINID = 2;

status_t vmi_init(vmi_instance_t* vmi, vmi_mode_t mode, const void* domain, uint64_t flags,
                  void* data, vmi_init_error_t* error);
status_t vmi_destroy(vmi_instance_t vmi);
status_t vmi_mmap_guest_pa(vmi_instance_t vmi, uint64_t address, size_t count, int protection,
                           void** pages);
}
#endif
