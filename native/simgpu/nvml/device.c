/* What a card is, where it sits, and how it is. */
#include <time.h>

#include "library.h"

enum { GPU_PCI_ID = 0x233010de, NVSWITCH_PCI_ID = 0x22a310de, NVSWITCH_BUS = 0x05 };

#define ANSWER(output, value)                                                                      \
    VALID(output);                                                                                 \
    *output = (value);                                                                             \
    return NVML_SUCCESS

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size) {
    ENTER_DEVICE(device);
    return copy_text(uuid, size, card(device)->uuid);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned size) {
    ENTER_DEVICE(device);
    return copy_text(name, size, card(device)->model);
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *minor) {
    ENTER_DEVICE(device);
    ANSWER(minor, gpu_of(device));
}

nvmlReturn_t nvmlDeviceGetNumaNodeId(nvmlDevice_t device, unsigned *node) {
    ENTER_DEVICE(device);
    REQUIRE(card(device)->is_numa_node, NVML_ERROR_NOT_SUPPORTED);
    ANSWER(node, card(device)->numa_node);
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor) {
    ENTER_DEVICE(device);
    VALID(major);
    *major = COMPUTE_MAJOR;
    ANSWER(minor, COMPUTE_MINOR);
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t *mode) {
    ENTER_DEVICE(device);
    ANSWER(mode, card(device)->compute_mode);
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t *info) {
    ENTER_DEVICE(device);
    ANSWER(info, (nvmlGpuFabricInfo_t){.state = card(device)->fabric_state});
}

/* The later versions start as the second does. */
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t *info) {
    ENTER_DEVICE(device);
    VALID(info);
    info->status = NVML_SUCCESS;
    info->state = card(device)->fabric_state;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    ENTER_DEVICE(device);
    VALID(current);
    *current = card(device)->mig ? NVML_DEVICE_MIG_ENABLE : NVML_DEVICE_MIG_DISABLE;
    ANSWER(pending, *current);
}

/* MIG instances are not modelled. NVIDIA's container toolkit asks these two of every card. */
nvmlReturn_t nvmlDeviceIsMigDeviceHandle(nvmlDevice_t device, unsigned *is_instance) {
    ENTER_DEVICE(device);
    ANSWER(is_instance, 0);
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
    ENTER_DEVICE(device);
    ANSWER(count, 0);
}

static nvmlPciInfo_t pci_info(unsigned bus, unsigned id) {
    nvmlPciInfo_t info = {.bus = bus, .pciDeviceId = id};
    snprintf(info.busId, sizeof info.busId, "%08X:%02X:00.0", 0, bus);
    snprintf(info.busIdLegacy, sizeof info.busIdLegacy, "%04X:%02X:00.0", 0, bus);
    return info;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *info) {
    ENTER_DEVICE(device);
    ANSWER(info, pci_info(card(device)->pci_bus, GPU_PCI_ID));
}

nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t first, nvmlDevice_t second,
                                                 nvmlGpuTopologyLevel_t *level) {
    ENTER_DEVICE(first);
    ENTER_DEVICE(second);
    ANSWER(level, first == second                                     ? NVML_TOPOLOGY_INTERNAL
                  : card(first)->numa_node == card(second)->numa_node ? NVML_TOPOLOGY_NODE
                                                                      : NVML_TOPOLOGY_SYSTEM);
}

static bool has_link_to(nvmlDevice_t device, int end) {
    for (uint32_t link = 0; link < card(device)->link_count; link++)
        if (card(device)->links[link] == end) return true;
    return false;
}

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t first, nvmlDevice_t second,
                                    nvmlGpuP2PCapsIndex_t capability, nvmlGpuP2PStatus_t *status) {
    ENTER_DEVICE(first);
    ENTER_DEVICE(second);
    bool linked = has_link_to(first, gpu_of(second)) ||
                  (has_link_to(first, NVSWITCH) && has_link_to(second, NVSWITCH));
    bool able = linked || capability != NVML_P2P_CAPS_INDEX_NVLINK;
    ANSWER(status, able ? NVML_P2P_STATUS_OK : NVML_P2P_STATUS_NOT_SUPPORTED);
}

#define ENTER_LINK(device, link)                                                                   \
    ENTER_DEVICE(device);                                                                          \
    VALID(link < NVML_NVLINK_MAX_LINKS);                                                           \
    REQUIRE(link < card(device)->link_count, NVML_ERROR_NOT_SUPPORTED)

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link,
                                      nvmlEnableState_t *active) {
    ENTER_LINK(device, link);
    ANSWER(active, NVML_FEATURE_ENABLED);
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link,
                                                 nvmlPciInfo_t *info) {
    ENTER_LINK(device, link);
    int end = card(device)->links[link];
    ANSWER(info, end == NVSWITCH ? pci_info(NVSWITCH_BUS, NVSWITCH_PCI_ID)
                                 : pci_info(state->gpus[end].pci_bus, GPU_PCI_ID));
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link,
                                                 nvmlIntNvLinkDeviceType_t *type) {
    ENTER_LINK(device, link);
    ANSWER(type, card(device)->links[link] == NVSWITCH ? NVML_NVLINK_DEVICE_TYPE_SWITCH
                                                       : NVML_NVLINK_DEVICE_TYPE_GPU);
}

static nvmlReturn_t read_field(nvmlDevice_t device, unsigned field, unsigned *value) {
    if (field == NVML_FI_DEV_NVLINK_LINK_COUNT) {
        ANSWER(value, card(device)->link_count);
    }
    REQUIRE(field == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, NVML_ERROR_NOT_SUPPORTED);
    ANSWER(value, card(device)->needs_reset ? NVML_GPU_RECOVERY_ACTION_GPU_RESET
                                            : NVML_GPU_RECOVERY_ACTION_NONE);
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields) {
    ENTER_DEVICE(device);
    VALID(fields && count > 0);
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        field->timestamp = time(NULL) * 1000000ll;
        field->latencyUsec = 0;
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
        field->value.ullVal = 0;
        field->nvmlReturn = read_field(device, field->fieldId, &field->value.uiVal);
    }
    return NVML_SUCCESS;
}
