// The MSI's custom actions. Windows Installer cannot manage a kernel driver's service, so these do.
// Plan runs first, without privileges, and hands each of the others a state of the service.
#include <windows.h>

#include <msiquery.h>
#include <stdbool.h>
#include <wchar.h>

#ifndef ERROR_INVALID_IMAGE_HASH // mingw 10 lacks it.
#define ERROR_INVALID_IMAGE_HASH 577
#endif

#define EXPORT __declspec(dllexport)
#define NAME L"vesper"
#define DISPLAY_NAME L"Vesper agent loader"
#define NT_PREFIX L"\\??\\"

// CONFIG_BYTES is the most that QueryServiceConfig returns.
enum { CONFIG_BYTES = 8192, PATH_CHARS = CONFIG_BYTES / 2, TEXT_CHARS = PATH_CHARS + 8 };
enum { STOP_TIMEOUT_MS = 30000, POLL_MS = 50 };

typedef struct {
    bool exists;
    bool running;
    DWORD start_type;
    wchar_t path[PATH_CHARS];
} State;

typedef struct {
    SC_HANDLE manager;
    SC_HANDLE handle; // NULL while there is no such service.
} Service;

static DWORD error_unless(BOOL succeeded) {
    return succeeded ? ERROR_SUCCESS : GetLastError();
}

// The service is to be closed whether or not this succeeds.
static DWORD open_service(Service* service, DWORD manager_rights, DWORD rights) {
    *service = (Service){.manager = OpenSCManagerW(NULL, NULL, manager_rights)};
    if (!service->manager) {
        return GetLastError();
    }
    service->handle = OpenServiceW(service->manager, NAME, rights);
    const DWORD error = error_unless(service->handle != NULL);
    return error == ERROR_SERVICE_DOES_NOT_EXIST ? ERROR_SUCCESS : error;
}

static DWORD open_to_change(Service* service) {
    return open_service(service, SC_MANAGER_CONNECT | SC_MANAGER_CREATE_SERVICE,
                        SERVICE_ALL_ACCESS);
}

static void close_service(const Service* service) {
    if (service->handle) {
        CloseServiceHandle(service->handle);
    }
    if (service->manager) {
        CloseServiceHandle(service->manager);
    }
}

static DWORD read_state(const Service* service, State* state) {
    *state = (State){.exists = service->handle != NULL};
    if (!state->exists) {
        return ERROR_SUCCESS;
    }
    union {
        QUERY_SERVICE_CONFIGW config;
        BYTE bytes[CONFIG_BYTES];
    } buffer;
    DWORD needed = 0;
    SERVICE_STATUS status;
    if (!QueryServiceConfigW(service->handle, &buffer.config, sizeof buffer, &needed) ||
        !QueryServiceStatus(service->handle, &status)) {
        return GetLastError();
    }
    state->running = status.dwCurrentState != SERVICE_STOPPED;
    state->start_type = buffer.config.dwStartType;
    lstrcpynW(state->path, buffer.config.lpBinaryPathName, PATH_CHARS);
    return ERROR_SUCCESS;
}

static bool same_file(const State* one, const State* other) {
    return _wcsicmp(one->path, other->path) == 0;
}

static DWORD stop(const Service* service) {
    if (!service->handle) {
        return ERROR_SUCCESS;
    }
    const ULONGLONG deadline = GetTickCount64() + STOP_TIMEOUT_MS;
    SERVICE_STATUS status;
    while (QueryServiceStatus(service->handle, &status)) {
        if (status.dwCurrentState == SERVICE_STOPPED) {
            return ERROR_SUCCESS;
        }
        if (GetTickCount64() > deadline) {
            return ERROR_SERVICE_REQUEST_TIMEOUT;
        }
        if (status.dwCurrentState != SERVICE_RUNNING) {
            Sleep(POLL_MS);
        } else if (ControlService(service->handle, SERVICE_CONTROL_STOP, &status)) {
            Sleep(status.dwCurrentState == SERVICE_STOPPED ? 0 : POLL_MS);
        } else if (GetLastError() != ERROR_SERVICE_NOT_ACTIVE) {
            break;
        }
    }
    return GetLastError();
}

static DWORD configure(Service* service, const State* wanted) {
    if (service->handle) {
        return error_unless(ChangeServiceConfigW(service->handle, SERVICE_NO_CHANGE,
                                                 wanted->start_type, SERVICE_NO_CHANGE,
                                                 wanted->path, NULL, NULL, NULL, NULL, NULL, NULL));
    }
    service->handle = CreateServiceW(
        service->manager, NAME, DISPLAY_NAME, SERVICE_ALL_ACCESS, SERVICE_KERNEL_DRIVER,
        wanted->start_type, SERVICE_ERROR_NORMAL, wanted->path, NULL, NULL, NULL, NULL, NULL);
    return error_unless(service->handle != NULL);
}

// `step` names what was being done, for the message if it fails.
static DWORD change(Service* service, const State* now, const State* wanted, const wchar_t** step) {
    const bool stays_loaded = now->running && wanted->running && same_file(now, wanted);
    *step = L"stop";
    DWORD error = stays_loaded ? ERROR_SUCCESS : stop(service);
    if (error) {
        return error;
    }
    if (!wanted->exists) {
        *step = L"remove";
        return error_unless(!service->handle || DeleteService(service->handle));
    }
    *step = L"register";
    error = configure(service, wanted);
    if (error || stays_loaded || !wanted->running) {
        return error;
    }
    *step = L"start";
    return error_unless(StartServiceW(service->handle, 0, NULL));
}

static const wchar_t* advice(DWORD error) {
    switch (error) {
    case ERROR_INVALID_IMAGE_HASH:
    case ERROR_DRIVER_BLOCKED:
    case (DWORD)CERT_E_REVOKED:
        return L"Windows does not accept the driver's signature. Install a package whose driver "
               L"Microsoft has signed, or, for a test key, turn on test signing and restart.";
    case ERROR_SERVICE_MARKED_FOR_DELETE:
        return L"Close any program that has the service open, or restart, and try again.";
    default:
        return L"";
    }
}

// The message goes to the installer's log, the Application event log and any user interface.
static UINT finish(MSIHANDLE install, const wchar_t* step, DWORD error) {
    if (!error) {
        return ERROR_SUCCESS;
    }
    wchar_t reason[512] = L"";
    FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS |
                       FORMAT_MESSAGE_MAX_WIDTH_MASK,
                   NULL, error, 0, reason, ARRAYSIZE(reason), NULL);
    const MSIHANDLE record = MsiCreateRecord(4);
    MsiRecordSetStringW(record, 0, L"Cannot [1] the driver vesper.sys: error [2]. [3][4]");
    MsiRecordSetStringW(record, 1, step);
    MsiRecordSetInteger(record, 2, (int)error);
    MsiRecordSetStringW(record, 3, reason);
    MsiRecordSetStringW(record, 4, advice(error));
    MsiProcessMessage(install, INSTALLMESSAGE_ERROR, record);
    MsiCloseHandle(record);
    return ERROR_INSTALL_FAILURE;
}

// A deferred action sees one property, which has the action's name. A state is written there as
// three digits and the path.
static DWORD hand_over(MSIHANDLE install, const wchar_t* action, const State* state) {
    wchar_t text[TEXT_CHARS] = {L'0' + state->exists, L'0' + state->running,
                                L'0' + state->start_type};
    lstrcpynW(text + 3, state->path, PATH_CHARS);
    return MsiSetPropertyW(install, action, text);
}

static DWORD take_over(MSIHANDLE install, State* state) {
    wchar_t text[TEXT_CHARS];
    DWORD length = ARRAYSIZE(text);
    const DWORD error = MsiGetPropertyW(install, L"CustomActionData", text, &length);
    if (error || length < 3) {
        return error ? error : ERROR_INVALID_DATA;
    }
    *state = (State){text[0] == L'1', text[1] == L'1', text[2] - L'0', L""};
    lstrcpynW(state->path, text + 3, PATH_CHARS);
    return ERROR_SUCCESS;
}

static DWORD installed_state(MSIHANDLE install, State* state) {
    *state = (State){true, true, SERVICE_AUTO_START, L""};
    const MSIHANDLE record = MsiCreateRecord(1);
    MsiRecordSetStringW(record, 0, NT_PREFIX L"[BuildFolder]vesper.sys");
    DWORD length = PATH_CHARS;
    const DWORD error = MsiFormatRecordW(install, record, state->path, &length);
    MsiCloseHandle(record);
    return error;
}

static DWORD plan(MSIHANDLE install, const Service* service) {
    static const State absent;
    State now;
    State installed;
    DWORD error = read_state(service, &now);
    error = error ? error : installed_state(install, &installed);
    error = error ? error : hand_over(install, L"RestoreDriver", &now);
    error = error ? error : hand_over(install, L"StopDriver", &installed);
    error = error ? error : hand_over(install, L"StartDriver", &installed);
    error = error ? error : hand_over(install, L"ReleaseDriver", &installed);
    error = error ? error : hand_over(install, L"RemoveDriver", &absent);
    if (error) {
        return error;
    }
    // When an upgrade removes this build, the service already belongs to the next.
    return MsiSetPropertyW(install, L"ServiceIsOurs", same_file(&now, &installed) ? L"1" : L"");
}

EXPORT UINT WINAPI Plan(MSIHANDLE install) {
    Service service;
    DWORD error =
        open_service(&service, SC_MANAGER_CONNECT, SERVICE_QUERY_CONFIG | SERVICE_QUERY_STATUS);
    error = error ? error : plan(install, &service);
    close_service(&service);
    return finish(install, L"look up", error);
}

// Frees this build's file to be replaced or deleted. Any other build's driver is left running.
EXPORT UINT WINAPI Stop(MSIHANDLE install) {
    Service service;
    State now;
    State installed;
    DWORD error = open_to_change(&service);
    error = error ? error : take_over(install, &installed);
    error = error ? error : read_state(&service, &now);
    if (!error && same_file(&now, &installed)) {
        error = stop(&service);
    }
    close_service(&service);
    return finish(install, L"stop", error);
}

EXPORT UINT WINAPI Apply(MSIHANDLE install) {
    Service service;
    State before;
    State wanted;
    const wchar_t* step = L"look up";
    DWORD error = open_to_change(&service);
    error = error ? error : take_over(install, &wanted);
    error = error ? error : read_state(&service, &before);
    if (!error) {
        error = change(&service, &before, &wanted, &step);
        // A policy can turn rollback off, and even then a refused driver must not displace a good
        // one. The first error is the one to report.
        State after;
        const wchar_t* undoing = NULL;
        if (error && !read_state(&service, &after)) {
            change(&service, &after, &before, &undoing);
        }
    }
    close_service(&service);
    return finish(install, step, error);
}
