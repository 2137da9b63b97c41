<topology version="2.0">
<object type="Machine" cpuset="0x000000ff" nodeset="0x00000003">
<info name="DMIProductName" value="Small server"/>
<info name="OSRelease" value="6.8.0"/>
<distances latency_base="10"><latency value="1"/><latency value="3.2"/><latency value="3.2"/><latency value="1"/></distances>
<object type="Package" os_index="0" cpuset="0x0000000f" nodeset="0x00000001">
<info name="CPUVendor" value="AuthenticAMD"/>
<info name="CPUModel" value="AMD EPYC 9554 64-Core Processor"/>
<info name="CPUFamilyNumber" value="25"/>
<info name="CPUModelNumber" value="17"/>
<object type="NUMANode" os_index="0" cpuset="0x0000000f" local_memory="8589934592"/>
<object type="L3Cache" cpuset="0x0000000f" online_cpuset="0x0000000f"/>
<object type="Core" cpuset="0x00000005"/>
<object type="Core" cpuset="0x0000000a"/>
<object type="Bridge" bridge_pci="0000:[10-15]">
<object type="Bridge" pci_busid="0000:10:01.0" pci_link_speed="63.0">
<object type="Bridge" pci_busid="0000:11:00.0" pci_type="0604 [1000:c030]" pci_link_speed="63.0">
<object type="Bridge" pci_busid="0000:12:00.0">
<object type="PCIDev" gp_index="21" pci_busid="0000:13:00.0" pci_type="0302 [10de:2330]" pci_link_speed="63.0">
<object type="OSDev" gp_index="22" name="nvml0" osdev_type="1"><info name="GPUModel" value="NVIDIA H100"/><info name="NVIDIAUUID" value="GPU-1"/><info name="CUDAGlobalMemorySize" value="1024KiB"/></object>
</object>
</object>
<object type="Bridge" pci_busid="0000:12:01.0">
<object type="PCIDev" pci_busid="0000:14:00.0" pci_type="0207 [15b3:1021]" pci_link_speed="15.7">
<object type="OSDev" name="mlx5_0" osdev_type="3"><info name="Port1State" value="4"/></object>
<object type="OSDev" name="ib0" osdev_type="2"/>
</object>
</object>
</object>
</object>
</object>
</object>
<object type="Package" os_index="1" cpuset="0x000000f0" nodeset="0x00000002">
<object type="NUMANode" os_index="1" cpuset="0x000000f0" local_memory="8589934592"/>
<object type="Cache" depth="3" cpuset="0x000000f0"/>
<object type="PCIDev" gp_index="31" pci_busid="0000:83:00.0" pci_type="0302 [10de:2330]"/>
<object type="PCIDev" gp_index="32" pci_busid="0000:84:00.0" pci_type="0680 [10de:22a3]"/>
<object type="PCIDev" pci_busid="0000:85:00.0" pci_type="0200 [15b3:1021]"><object type="OSDev" name="mlx5_1" osdev_type="3"/></object>
<object type="PCIDev" pci_busid="0000:86:00.0" pci_type="0108 [144d:a80a]"><object type="OSDev" name="nvme0n1" osdev_type="0"/></object>
</object>
</object>
<distances2 type="NUMANode" name="NUMALatency"><indexes>0 1</indexes><u64values>10 32 32 10</u64values></distances2>
<distances2hetero name="NVLinkBandwidth"><indexes>OSDev:22 PCIDev:31 PCIDev:32</indexes><u64values>0 50000 25000 50000 0 25000 25000 25000 0</u64values></distances2hetero>
</topology>
