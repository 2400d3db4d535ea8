// /dev/vesper. Anyone may open it: a log needs the right to debug its process, and the policy's
// grant.
#include "vesper/device.h"

#include <linux/file.h>
#include <linux/magic.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>
#include <xen/xen.h>

#include "log.h"

struct session {
    struct mutex lock;
    struct log log;
    struct runs runs;
};

// Modules cannot ask whether ptrace would be allowed, but opening /proc/PID/mem does just that.
static bool proves_right_to(int descriptor, const struct mm_struct* mm) {
    struct file* file = fget(descriptor);
    const bool proves = file && file_inode(file)->i_sb->s_magic == PROC_SUPER_MAGIC &&
                        strcmp(file_dentry(file)->d_name.name, "mem") == 0 &&
                        file->private_data == mm;
    if (file) {
        fput(file);
    }
    return proves;
}

static int start(struct session* session, const void __user* argument) {
    struct vesper_start request;
    if (copy_from_user(&request, argument, sizeof request)) {
        return -EFAULT;
    }
    if (session->log.mm) {
        return -EBUSY;
    }
    rcu_read_lock();
    struct task_struct* task = pid_task(find_vpid(request.pid), PIDTYPE_PID);
    struct mm_struct* mm = task ? get_task_mm(task) : NULL;
    rcu_read_unlock();
    if (!mm) {
        return -ESRCH;
    }
    const int error = proves_right_to(request.memory, mm)
                          ? log_open(&session->log, mm, request.entries)
                          : -EACCES;
    mmput(mm);
    return error;
}

static int collect(struct session* session, void __user* argument) {
    struct vesper_collect request;
    if (copy_from_user(&request, argument, sizeof request)) {
        return -EFAULT;
    }
    if (!session->log.mm || !mmget_not_zero(session->log.mm)) {
        return -ESRCH;
    }
    bool everything = request.everything != 0;
    session->runs.count = 0;
    const int error = log_collect(&session->log, &everything, &session->runs);
    mmput(session->log.mm);
    request = (struct vesper_collect){session->runs.count, everything};
    return error ?: copy_to_user(argument, &request, sizeof request) ? -EFAULT : 0;
}

static int fetch(const struct runs* runs, void __user* argument) {
    return copy_to_user(argument, runs->all, runs->count * sizeof *runs->all) ? -EFAULT : 0;
}

static long on_ioctl(struct file* file, unsigned command, unsigned long number) {
    struct session* session = file->private_data;
    void __user* argument = (void __user*)number;
    if (mutex_lock_killable(&session->lock)) {
        return -EINTR;
    }
    const int error = command == VESPER_START     ? start(session, argument)
                      : command == VESPER_COLLECT ? collect(session, argument)
                      : command == VESPER_FETCH   ? fetch(&session->runs, argument)
                                                  : -ENOTTY;
    mutex_unlock(&session->lock);
    return error;
}

static int on_open(struct inode* inode, struct file* file) {
    struct session* session = kvzalloc(sizeof *session, GFP_KERNEL_ACCOUNT);
    if (!session) {
        return -ENOMEM;
    }
    mutex_init(&session->lock);
    file->private_data = session;
    return 0;
}

static int on_release(struct inode* inode, struct file* file) {
    struct session* session = file->private_data;
    if (session->log.mm) {
        log_close(&session->log);
    }
    free_runs(&session->runs);
    kvfree(session);
    return 0;
}

static const struct file_operations operations = {
    .owner = THIS_MODULE,
    .open = on_open,
    .release = on_release,
    .unlocked_ioctl = on_ioctl,
    .compat_ioctl = compat_ptr_ioctl,
};

static struct miscdevice device = {
    .minor = MISC_DYNAMIC_MINOR, .name = "vesper", .fops = &operations, .mode = 0666};

// Anywhere else, VMCALL would fault or mean something else.
static int __init load(void) {
    return xen_hvm_domain() && boot_cpu_data.x86_vendor == X86_VENDOR_INTEL ? misc_register(&device)
                                                                            : -ENODEV;
}

static void __exit unload(void) {
    misc_deregister(&device);
}

module_init(load);
module_exit(unload);
MODULE_DESCRIPTION("Dirty-page logs for processes, kept by Vesper");
MODULE_LICENSE("Dual MIT/GPL");
